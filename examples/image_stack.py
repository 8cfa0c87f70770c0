"""Describe a stack of face images by tensor PCA, and compare it with ordinary PCA for the numbers that each stores.

An ordinary component is a whole image. A tensor term is a column profile times a row profile, which is far smaller.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
from skimage import data

TERMS = 48

faces = data.lfw_subset()[:100]  # 100 faces of 25 by 25 pixels
rows = faces.reshape(len(faces), -1)

tensor = kl.fit_tensor(faces, TERMS)
# Beside the mean image, each stores one factor for each axis of its data.
tensor_size = TERMS * sum(faces.shape)
pca = kl.fit(rows, round(tensor_size / sum(rows.shape)))
pca_size = pca.n_components * sum(rows.shape)

for name, model, size in (
    (f"{TERMS} tensor terms", tensor, tensor_size),
    (f"{pca.n_components} components", pca, pca_size),
):
    print(f"{name}: {size:,} numbers hold {model.explained_variance_ratio.sum():.1%} of the variance")

_, down, across = tensor.factors
strips = {
    "Faces": faces,
    f"From {TERMS} tensor terms": tensor.reconstruct(),
    f"From {pca.n_components} ordinary components, which take about as much room": pca.reconstruct(rows).reshape(
        faces.shape
    ),
}
terms = [np.outer(down[:, i], across[:, i]) for i in range(10)]


def show(ax, title, images, **colors):
    """Ten images side by side, with a gap between them."""
    ax.imshow(np.hstack([np.pad(image, 1, constant_values=np.nan) for image in images[:10]]), **colors)
    ax.set_title(title, fontsize="medium")
    ax.set_axis_off()


figure, axes = plt.subplots(4, figsize=(7, 4.2), layout="constrained")
for ax, (title, images) in zip(axes, strips.items(), strict=False):
    show(ax, title, images, cmap="gray", vmin=0, vmax=1)
show(axes[3], "The first tensor terms", terms, cmap="RdBu_r", vmin=-0.15, vmax=0.15)
plt.show()
