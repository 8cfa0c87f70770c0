"""Follow a statistical factor model of daily returns through a crisis, with no look ahead.

The first component's share of the variance shows how much the assets move as one.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

# Thirty assets in three sectors. For half a year the market is three times as volatile.
rng = np.random.default_rng(0)
days = pd.bdate_range("2015-01-01", periods=2000)
crisis = (days >= "2019-03-01") & (days < "2019-09-01")
market = rng.normal(0, np.where(crisis, 0.024, 0.008))
sectors = rng.normal(0, 0.006, (len(days), 3)).repeat(10, axis=1)
values = np.outer(market, rng.uniform(0.6, 1.4, 30)) + sectors + rng.normal(0, 0.008, sectors.shape)
returns = pd.DataFrame(values, days, [f"{sector}{i}" for sector in ("bank", "oil", "tech") for i in range(10)])

yearly = kl.fit_rolling(returns, 3, window=250)
fading = kl.fit_rolling(returns, 3, halflife=30, min_periods=250)

# Each day is scored on the model of the day before, which has not seen it.
factors = yearly.transform(returns[250:], keys=yearly.keys[:-1])
print(yearly)
print(f"Correlation of the first factor with the true market: {np.corrcoef(factors['PC1'], market[250:])[0, 1]:.3f}")
print(yearly.at(pd.Timestamp("2019-08-30")).summary())

_, (shares, weights) = plt.subplots(2, sharex=True, figsize=(9, 6), layout="constrained")
for batch, label in ((yearly, "window of 250 days"), (fading, "half-life of 30 days")):
    shares.plot(batch.keys, batch.explained_variance_ratio[:, 0], label=label)
shares.axvspan(*days[crisis][[0, -1]], color="0.9", label="crisis")
shares.set(ylabel="share of the first factor")
shares.legend()
weights.plot(yearly.keys, yearly.components[:, 0, ::5], label=returns.columns[::5])
weights.set(ylabel="weight in the first factor")
weights.legend(ncols=6)
plt.show()
