"""Reconstruction, in a warm process of its own, so that no fault in it can stop the node."""
