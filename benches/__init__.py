"""Benchmarks of karhunen against other libraries and hand-tuned NumPy. Run `python -m benches --help`."""
