"""A whole node in one command, on a simulated scan."""
