"""Comparing methods on fully sampled scans. It takes arrays and writes reports."""
