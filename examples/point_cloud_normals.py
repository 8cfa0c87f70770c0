"""Estimate the surface normal and the roughness at every point of a laser scan, in map coordinates.

The normal is the direction in which a point's neighbours vary least: the last component of their PCA.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import KDTree

ORIGIN = [452_000.0, 5_411_000.0, 310.0]  # Easting, northing and height, in metres.

# Ten metres square of rolling ground, measured to a millimetre, with a patch of gravel.
rng = np.random.default_rng(0)
x, y = rng.uniform(0, 10, (2, 60_000))
gravel = np.hypot(x - 7, y - 3) < 1.5
z = 0.4 * np.sin(x) * np.cos(y) + rng.normal(0, np.where(gravel, 0.02, 0.001))
points = np.column_stack([x, y, z]) + ORIGIN

_, indices = KDTree(points).query(points, 20)
patches = kl.fit_neighborhoods(points, indices)
normals = patches.components[:, 2]
normals = normals * np.sign(normals[:, 2:])  # The scanner was overhead.
roughness = np.sqrt(patches.eigenvalues[:, 2])

true = np.column_stack([-0.4 * np.cos(x) * np.cos(y), 0.4 * np.sin(x) * np.sin(y), np.ones_like(x)])
angles = np.degrees(np.arctan2(np.linalg.norm(np.cross(normals, true), axis=1), (normals * true).sum(axis=1)))
print(patches)
print(f"Median error of a normal on smooth ground: {np.median(angles[~gravel]):.2f} degrees")
for name, where in (("smooth ground", ~gravel), ("gravel", gravel)):
    print(f"Median roughness of {name}: {1000 * np.median(roughness[where]):.1f} mm")

figure, axes = plt.subplots(1, 2, figsize=(11, 4.5), layout="constrained")
maps = {"slope (degrees)": np.degrees(np.arccos(normals[:, 2].clip(max=1))), "roughness (mm)": 1000 * roughness}
for ax, (title, values) in zip(axes, maps.items(), strict=True):
    figure.colorbar(ax.scatter(x, y, c=values, s=1), ax=ax)
    ax.set(title=title, aspect="equal", xlabel="metres east", ylabel="metres north")
plt.show()
