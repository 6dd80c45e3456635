"""How the node is doing, for a person and for a monitoring system."""
