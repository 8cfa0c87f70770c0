"""Every public call, through every way in, beside the obvious NumPy, SciPy or scikit-learn.

`calls` lists the pairs as expressions, and `inputs` defines the names in them. The obvious side is in `obvious` for PCA
and its analysis, in `methods` for the other fits, and in `pictures` for the plots.
"""
