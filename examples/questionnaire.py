"""A questionnaire from its answers to the table for a paper. The nine items are simulated from three traits."""

import karhunen as kl
import numpy as np
import pandas as pd

rng = np.random.default_rng(0)
items = ["calm", "tidy", "chatty", "worried", "punctual", "shy", "tense", "careless", "lively"]
keys = np.tile(np.diag([1.2, 1.0, 0.8]), 3) * [1, 1, 1, -1, 1, -1, -1, -1, 1]
answers = pd.DataFrame(
    np.clip(np.rint(3 + rng.normal(size=(400, 3)) @ keys + rng.normal(0, 0.7, (400, 9))), 1, 5), columns=items
)

full = kl.fit(answers, scale=True)
print(kl.stats.kmo(full), kl.stats.bartlett(full), sep="\n")
pca = full.truncate(kl.select.parallel(answers, scale=True))
traits = kl.rotate(pca, "oblimin").rename(["Anxiety", "Order", "Sociability"]).flip(["Order", "Sociability"])
print(traits.table(sort=True, blank=0.3))
print(traits.transform(answers).head())
