"""What is computed from a fit: rotation, regression and clustering."""
