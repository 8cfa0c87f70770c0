"""Many fits in one call.

`fits` has the calls, and `result` their `PCABatch`. `state` describes a batch's arrays, and cuts, joins and checks
them. `placing` finds the model of each new row and applies it. `windows` turns the arguments of a rolling fit into
rows, and `group_moments` holds `GroupMoments`.
"""
