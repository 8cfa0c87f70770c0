"""Thirteen chemical measurements of 178 Italian wines (Forina et al., as shipped in scikit-learn)."""

import karhunen as kl
import numpy as np
from sklearn.datasets import load_wine

wine = load_wine()
# The columns have different units, so each is divided by its standard deviation.
pca = kl.fit(wine.data, "kaiser", scale=True)
print(pca.summary(), end="\n\n")

for number, correlations in enumerate(pca.correlations.T, 1):
    strongest = np.argsort(-np.abs(correlations))[:3]
    print(f"PC{number} follows", ", ".join(f"{wine.feature_names[j]} ({correlations[j]:+.2f})" for j in strongest))

scores = pca.transform(wine.data)
print("\nMean scores of each cultivar")
for number, name in enumerate(wine.target_names):
    print(f"{name}: {scores[wine.target == number].mean(axis=0).round(2)}")
