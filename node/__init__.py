"""The service: it takes scans in, has them reconstructed, delivers and audits them."""
