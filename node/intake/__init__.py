"""The ways in: the MRD listener and the watch folder."""
