"""Compress a photograph by the Karhunen–Loève transform of its 8 by 8 blocks, and compare quality with size.

Each block is a row of 64 pixels. Its first few scores, rounded and deflated, are the compressed image.
"""

import zlib

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
from skimage import data, metrics

SIDE = 8
STEP = 16  # Scores are rounded to multiples of this. Components are orthonormal, so it is in grey levels.

image = data.camera()
across = len(image) // SIDE
blocks = image.reshape(across, SIDE, across, SIDE).swapaxes(1, 2).reshape(-1, SIDE * SIDE)
pca = kl.fit(blocks)


def compress(k):
    """All that a decoder needs: the mean block, k components, and the rounded scores, one component after another."""
    model = pca.truncate(k)
    basis = np.vstack([model.mean, model.components]).astype(np.float16)
    codes = np.round(model.transform(blocks).T / STEP).astype(np.int16)
    return zlib.compress(basis.tobytes() + codes.tobytes())


def decompress(packed, k):
    raw = zlib.decompress(packed)
    basis = np.frombuffer(raw, np.float16, (k + 1) * SIDE * SIDE).reshape(k + 1, -1)
    codes = np.frombuffer(raw, np.int16, offset=basis.nbytes).reshape(k, -1)
    restored = basis[0] + (codes.T * float(STEP)) @ basis[1:]
    return restored.reshape(across, across, SIDE, SIDE).swapaxes(1, 2).reshape(image.shape).clip(0, 255)


pictures, bits, quality = {}, {}, {}
print("components  variance  bits a pixel  PSNR")
for k in (1, 2, 4, 8, 16, 32, 64):
    packed = compress(k)
    pictures[k], bits[k] = decompress(packed, k), 8 * len(packed) / image.size
    quality[k] = metrics.peak_signal_noise_ratio(image, pictures[k], data_range=255)
    print(f"{k:10}  {pca.cumulative_variance_ratio[k - 1]:8.1%}  {bits[k]:12.2f}  {quality[k]:.1f} dB")

figure, axes = plt.subplots(1, 4, figsize=(10, 2.9), layout="constrained", width_ratios=[1, 1, 1, 1.2])
panels = {f"{k} components, {bits[k]:.2f} bits": pictures[k] for k in (2, 16)} | {"Original, 8 bits": image}
for ax, (title, picture) in zip(axes, panels.items(), strict=False):
    ax.imshow(picture[64:256, 144:336], cmap="gray", vmin=0, vmax=255)
    ax.set_title(title, fontsize="medium")
    ax.set_axis_off()
axes[3].plot(bits.values(), quality.values(), "o-")
for k in bits:
    axes[3].annotate(k, (bits[k], quality[k]), (6, -7), textcoords="offset points", fontsize="small")
axes[3].set(xlabel="Bits a pixel", ylabel="PSNR (dB)")
axes[3].set_title("By components kept", fontsize="medium")
axes[3].margins(0.12)
plt.show()
