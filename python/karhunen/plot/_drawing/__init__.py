"""What the plots are made of: axes, clouds of points, groups, names and the titles of components."""
