"""The coil model: noise, compression and sensitivity maps."""
