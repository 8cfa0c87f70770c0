"""Monitor a process with T² and Q charts: the US economy, against a model of its calm years from 1985 to 2004.

T² is high when the usual patterns are unusually strong, and Q when the columns stop moving together as they did.
Contributions then tell which columns are to blame.
"""

import karhunen as kl
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from statsmodels.datasets import macrodata

levels = macrodata.load_pandas().data
levels.index = pd.period_range("1959Q1", periods=len(levels), freq="Q")
# The limits assume a steady process, so it is the changes that are watched: of amounts in per cent, of rates in points.
amounts = {
    "realgdp": "output",
    "realcons": "consumption",
    "realinv": "investment",
    "realdpi": "income",
    "cpi": "prices",
}
rates = {"unemp": "unemployment", "tbilrate": "interest"}
changes = (100 * np.log(levels[list(amounts)])).join(levels[list(rates)]).diff().rename(columns=amounts | rates)
calm, watched = changes.loc["1985":"2004"], changes.loc["2005":]

pca = kl.fit(calm, 3, scale=True)
chart = kl.stats.monitor(pca, watched, alpha=0.01)

t2, q = chart.t2, chart.q
for row in np.flatnonzero(chart.flagged):
    by_q = q[row] / chart.q_limit > t2[row] / chart.t2_limit
    blame = (chart.q_contributions if by_q else chart.t2_contributions)[row]
    print(f"{watched.index[row]}: T² {t2[row]:5.1f}, Q {q[row]:5.1f}, mostly from {watched.columns[blame.argmax()]}")
print(f"Limits: T² {chart.t2_limit:5.1f}, Q {chart.q_limit:5.1f}")

kl.plot.monitor(chart)
plt.show()
