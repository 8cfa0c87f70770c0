"""What a user of matplotlib would draw in place of a plot."""

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Circle


def drawn(plot, *arguments, **options):
    """Plots on a new figure and renders it, for matplotlib leaves most of its work until then."""
    canvas = FigureCanvasAgg(Figure())
    plot(*arguments, ax=canvas.figure.add_subplot(), **options)
    canvas.draw()


def scree(s, ax):
    numbers = np.arange(1, len(s) + 1)
    ax.plot(numbers, s, "o-", label="Eigenvalue")
    ax.axhline(s.mean(), label="Kaiser")
    ax.plot(numbers, s.mean() * np.cumsum(1 / numbers[::-1])[::-1], label="Broken stick")
    ax.set(xlabel="Component", ylabel="Eigenvalue")
    ax.legend()


def scores(T, ax):
    ax.scatter(T[:, 0], T[:, 1])
    ax.set(xlabel="PC1", ylabel="PC2", aspect="equal")


def arrows(tips, ax):
    for j, (x, y) in enumerate(tips[:, :2]):
        ax.arrow(0, 0, x, y)
        ax.text(x, y, str(j))


def biplot(T, loadings, ax):
    scores(T, ax)
    arrows(loadings, ax)


def correlation_circle(correlations, ax):
    ax.add_patch(Circle((0, 0), 1, fill=False))
    arrows(correlations, ax)
    ax.set(xlabel="PC1", ylabel="PC2", aspect="equal", xlim=(-1.1, 1.1), ylim=(-1.1, 1.1))


def lines(curves, ax):
    ax.plot(curves, label=[str(j) for j in range(curves.shape[1])])
    ax.set(xlabel="x", ylabel="y")
    ax.legend()


def dots(x, y, colors=None, *, ax):
    points = ax.scatter(x, y, c=colors)
    ax.set(xlabel="x", ylabel="y")
    if colors is not None:
        ax.figure.colorbar(points)


def bars(values, ax):
    largest = np.argsort(values)[-20:]
    ax.barh([str(j) for j in largest], values[largest])


def graph(result, X, ax):
    scores(result.pca.transform(X), ax)
    ax.plot(*result.pca.transform(result.nodes)[result.edges, :2].T, "o-")


def heat(values, ax):
    ax.figure.colorbar(ax.imshow(values))
