"""A map of the fifty American states by seven indicators of 2009 (Statistical Abstract, as shipped in statsmodels)."""

import karhunen as kl
from matplotlib import pyplot
from statsmodels.datasets import statecrime

states = statecrime.load_pandas().data.drop("District of Columbia")
# Fifty rows cannot prove a bend, so the default would stay flat. A softer map describes these very states better.
surface = kl.fit_elastic_map(states, (12, 16), bend=0.1, scale=True)
print(surface.summary(), end="\n\n")
print(surface.transform(states).round(1).head())

# Every panel is the same map, so a state has the same place in each.
panels = [["names", "names", *states.columns[:2]], ["names", "names", *states.columns[2:4]], [*states.columns[4:], "."]]
figure, axes = pyplot.subplot_mosaic(panels, figsize=(11, 6.2), layout="constrained")
kl.plot.data_map(surface, states, color="density", labels=True, ax=axes["names"])
for indicator in states.columns:
    kl.plot.data_map(surface, states, color=indicator, ax=axes[indicator])
pyplot.show()
