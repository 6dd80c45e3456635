"""The default method: its network, its sampler and its adaptation to a scan."""
