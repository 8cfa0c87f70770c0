"""Remove noise from a photograph by PCA of its overlapping patches.

Noise adds the same variance to every component, and the picture lies in the first few. So the smallest eigenvalues
measure the noise, and a score that is small beside it can be dropped.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from skimage import data, metrics

SIDE = 7
NOISE = 20

clean = data.camera()[48:304, 112:368].astype(float)
noisy = clean + np.random.default_rng(0).normal(0, NOISE, clean.shape)

windows = sliding_window_view(noisy, (SIDE, SIDE))
patches = windows.reshape(-1, SIDE * SIDE)
pca = kl.fit(patches)
noise = np.sqrt(np.median(pca.eigenvalues[-10:]))
print(f"Noise: {NOISE} added, {noise:.1f} estimated from the smallest eigenvalues")

# Edges are rare, so their components have little variance but a few large scores. A threshold keeps those.
scores = pca.transform(patches)
scores[np.abs(scores) < 2.7 * noise] = 0
restored = pca.inverse_transform(scores).reshape(windows.shape)

# Each pixel is the mean of all the patches that cover it.
total, cover = np.zeros_like(noisy), np.zeros_like(noisy)
height, width = windows.shape[:2]
for i, j in np.ndindex(SIDE, SIDE):
    total[i : i + height, j : j + width] += restored[:, :, i, j]
    cover[i : i + height, j : j + width] += 1
denoised = total / cover

figure, axes = plt.subplots(1, 3, figsize=(6.6, 2.5), layout="constrained")
for ax, (title, picture) in zip(axes, {"Noisy": noisy, "Denoised": denoised, "Original": clean}.items(), strict=True):
    if picture is not clean:
        title += f": PSNR {metrics.peak_signal_noise_ratio(clean, picture, data_range=255):.1f} dB"
        print(title)
    ax.imshow(picture, cmap="gray", vmin=0, vmax=255)
    ax.set_title(title, fontsize="medium")
    ax.set_axis_off()
plt.show()
