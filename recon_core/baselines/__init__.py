"""The methods that the paper compares with. `reconstruct` loads each on demand."""
