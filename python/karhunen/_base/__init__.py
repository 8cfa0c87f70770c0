"""What every layer shares: argument checks, immutability, units, progress bars and threads."""
