"""ISMRMRD: its wire protocol, its files, its header, and the assembly of k-space."""
