"""Curves, elastic maps, trees, self-organising maps and neural gas.

`_fits` has the five fits, `_result` their one result, `_frame` the units that the extension works in, and `_trees` the
walks over a tree's edges.
"""
