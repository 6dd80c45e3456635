"""The scan as an inverse problem: transforms, encodings, coils, noise and solvers."""
