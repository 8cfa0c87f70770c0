"""A calibration of spectra. These are simulated: three replicates of 60 mixtures, with a drifting baseline."""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

rng, nm, sample = np.random.default_rng(0), np.arange(850, 1050, 2), np.repeat(np.arange(60), 3)
amounts = pd.DataFrame(rng.uniform(0, 1, (60, 3))[sample], columns=["fat", "water", "protein"])
bands = np.exp(-np.square((nm - np.array([[930], [970], [1010]])) / [[12], [30], [20]])) * [[0.1], [0.5], [0.03]]
baselines = rng.normal(0, [1, 0.1], (180, 2)) @ [nm / 1000, np.square(nm / 100 - 9.5)]
spectra = pd.DataFrame(
    amounts.values @ bands + baselines + rng.normal(0, 1e-3, (180, 100)), columns=[f"{x} nm" for x in nm]
)

validation = kl.stats.cross_validate(spectra, amounts, max_components=15, groups=sample)
pca = kl.fit(spectra, validation.best)
print(kl.regress(pca, spectra, amounts).summary())
figure, axes = plt.subplots(2, 2, figsize=(11, 7), layout="constrained")
kl.plot.validation(validation, ax=axes[0, 0])
kl.plot.profiles(pca, components=range(validation.best), ax=axes[0, 1])
kl.plot.scree(pca, log=True, max_components=15, ax=axes[1, 0])
kl.plot.scores(pca, spectra, components=(0, 1), color=amounts.water, ax=axes[1, 1])
plt.show()
