"""Countries in order along a tree of their births per woman, 1960 to 2011 (World Bank, as shipped in statsmodels)."""

import karhunen as kl
import pandas as pd
from matplotlib import pyplot
from statsmodels.datasets import fertility

years = [str(year) for year in range(1960, 2012)]
births = fertility.load_pandas().data.set_index("Country Name")[years].dropna(thresh=len(years) // 2)
tree = kl.fit_tree(births, 16, missing="fit")
print(tree.summary(), end="\n\n")

# The root is the node at which births have stayed highest.
root = tree.nodes.mean(axis=1).argmax()
order = pd.DataFrame(
    {"branch": tree.branches(births, missing="fit"), "distance": tree.distance(births, root, missing="fit")},
    births.index,
).sort_values("distance")
for branch, members in order.groupby("branch", sort=False):
    print(f"Branch {branch}, from {members.distance.iloc[0]:.1f} to {members.distance.iloc[-1]:.1f}:")
    print("   ", " > ".join(members.index[:: max(1, len(members) // 4)]))

shown = ["Niger", "Kenya", "Algeria", "India", "Brazil", "China", "Ireland", "Germany"]
names = births.index.where(births.index.isin(shown))
figure, (left, right) = pyplot.subplots(1, 2, figsize=(10, 4.2), layout="constrained")
kl.plot.graph(tree, births, groups=order.branch[births.index], missing="fit", ax=left)
kl.plot.data_map(tree, births, color="2011", labels=names, missing="fit", ax=right)
pyplot.show()
