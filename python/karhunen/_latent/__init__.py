"""Other coordinates than the principal components: independent sources, interesting views and a network's codes.

Each fit starts from a PCA, which its result keeps for its mean, its units and the names of its columns. `_result` has
what all three results share, and `_whitening` what ICA and projection pursuit do.
"""
