"""Training of the priors. It takes images as arrays and writes model files."""
