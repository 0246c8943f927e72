"""Figures for choosing concepts: the ranking, class densities and sorted galleries."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter
from numpy.typing import ArrayLike
from scipy.stats import gaussian_kde

from ropml.measures import STUDY_CATALOGUE
from ropml.views.formatting import describe_concept
from ropml.views.style import MUTED_COLOUR, TEXT_COLOUR, apply_style, assign_colours, create_figure

MAX_RANKED_FEATURES = 15
COLUMN_COUNT = 5  # panels per row, in the densities and in a gallery


@apply_style()
def plot_ranking(ranking: pd.DataFrame) -> Figure:
    """Plot the top features' importance, and how often each ranked in the top 5 and top 10."""
    top_rows = ranking.head(MAX_RANKED_FEATURES).iloc[::-1]
    names = [describe_concept(name) for name in top_rows["feature"]]
    figure, ((importance_ax, frequency_ax),) = create_figure(1, 2, 10, 1.1 + 0.25 * len(top_rows))
    frequency_ax.sharey(importance_ax)
    frequency_ax.tick_params(labelleft=False)
    importance_ax.barh(names, top_rows["importance"], color=TEXT_COLOUR)
    importance_ax.set_xlabel("Mean Gini importance")
    frequency_ax.barh(names, top_rows["top10"], color=MUTED_COLOUR, label="in the top 10")
    frequency_ax.barh(names, top_rows["top5"], color=TEXT_COLOUR, label="in the top 5")
    frequency_ax.set(xlabel="Fraction of forests", xlim=(0, 1))
    frequency_ax.xaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside upper right", ncols=2)
    return figure


@apply_style()
def plot_densities(
    features: pd.DataFrame, labels: ArrayLike, classes: Sequence[str], names: Sequence[str]
) -> Figure:
    """Plot a kernel density estimate and a rug for each class, for each feature in `names`."""
    row_count, colours = -(-len(names) // COLUMN_COUNT), assign_colours(classes)
    figure, axes = create_figure(
        row_count, min(COLUMN_COUNT, len(names)), 12, 0.4 + 2.2 * row_count
    )
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    for ax, name in zip(axes.flat, names, strict=False):
        feature, values = STUDY_CATALOGUE[name], features[name].to_numpy(float)
        for class_index, (label, colour) in enumerate(colours.items()):
            class_values = values[(np.asarray(labels) == label) & np.isfinite(values)]
            heights = np.full(len(class_values), 0.03 + 0.05 * class_index)
            ax.plot(
                class_values, heights, "|", color=colour, ms=5, transform=ax.get_xaxis_transform()
            )
            if len(set(class_values)) > 1:
                density = gaussian_kde(class_values)
                margin = 3 * density.covariance.item() ** 0.5
                bounds = np.clip(
                    [class_values.min() - margin, class_values.max() + margin],
                    feature.low,
                    feature.high,
                )
                grid = np.linspace(bounds[0], bounds[1], 200)
                ax.plot(grid, density(grid), color=colour)
                ax.fill_between(grid, density(grid), color=colour, alpha=0.15, linewidth=0)
        ax.set(xlabel=feature.unit or "no unit", yticks=[])
        ax.set_title(feature.label, fontsize=8)
        ax.set_ylim(bottom=-0.06 * len(classes) * ax.get_ylim()[1])
        ax.locator_params(axis="x", nbins=3)
        ax.xaxis.set_major_formatter("{x:g}")
    for ax in axes[:, 0]:
        ax.set_ylabel("Density")
    handles = [Line2D([], [], color=colour) for colour in colours.values()]
    figure.legend(handles, list(colours), loc="outside upper center", ncols=len(colours))
    return figure


@apply_style()
def plot_gallery(values: pd.Series, read_map: Callable[[str], np.ndarray], feature: str) -> Figure:
    """Show vessel maps at evenly spaced ranks of `values`, which is indexed by image id."""
    sorted_values = values.dropna().sort_values()
    sampled_values = sorted_values.iloc[
        np.linspace(0, len(sorted_values) - 1, min(COLUMN_COUNT, len(sorted_values)), dtype=int)
    ]
    definition = STUDY_CATALOGUE[feature]
    figure, axes = create_figure(1, COLUMN_COUNT, 12, 3)
    for ax in axes.flat:
        ax.set_axis_off()
    for ax, (image_id, value) in zip(axes.flat, sampled_values.items(), strict=False):
        ax.imshow(read_map(str(image_id)), cmap="gray", vmin=0)
        ax.set_title(f"{value:.4g} {definition.unit}".strip())
    figure.suptitle(f"{definition.label}, least to greatest")
    return figure
