"""Coordinates for points that are known by their pairs: kernel PCA (`_kernel`) and scaling (`_mds`).

`_pairs` reads and checks the matrices that users give, and `_embedding` has what the two results share. This folder
imports `_pca` and the layers below it.
"""
