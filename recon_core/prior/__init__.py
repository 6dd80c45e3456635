"""The diffusion prior: its network, its FPC bands and its file format."""
