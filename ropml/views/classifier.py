"""Figures of the hyperparameter search and of the classifier's evaluation."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ropml.views.formatting import format_estimate, format_name
from ropml.views.roc import draw_roc_curve
from ropml.views.style import (
    MUTED_COLOUR,
    PALETTE,
    TEXT_COLOUR,
    apply_style,
    assign_colours,
    create_figure,
)
from ropml.views.tooltips import add_tooltips

GOLDEN_RATIO = (1 + 5**0.5) / 2
MAX_VECTOR_POINTS = 3000  # more are rasterised
MAX_SCORE_TOOLTIPS = 1500  # the misgraded images come first
HYPERPARAMETER_SCALES = {"learning_rate": "log", "head_penalty": "log", "label_smoothing": "linear"}
TRIAL_STYLES = {  # colour and marker, by state
    "complete": (TEXT_COLOUR, "o"),
    "pruned": (MUTED_COLOUR, "x"),
    "best": (PALETTE[1], "D"),
    "diverged": (PALETTE[2], "v"),
}


@apply_style()
def plot_tuning(tables: Mapping[str, pd.DataFrame], hyperparameter_names: Sequence[str]) -> Figure:
    """Plot each trial's loss, the best trial's learning curves and the hyperparameters' effects."""
    trials, curves, importances = tables["trials"], tables["curves"], tables["importances"]
    figure, ((history_ax, curve_ax, importance_ax), slice_axes) = create_figure(2, 3, 11, 5.6)
    for ax in slice_axes[len(hyperparameter_names) :]:
        ax.remove()
    importance_ax.barh(
        importances["name"].map(format_name)[::-1],
        importances["importance"][::-1],
        color=TEXT_COLOUR,
    )
    importance_ax.set(title="Hyperparameter importance", xlabel="Fraction of variance", xlim=(0, 1))
    if importances.empty:
        importance_ax.set_yticks([])
        importance_ax.text(
            0.5, 0.5, "needs eight trials", ha="center", transform=importance_ax.transAxes
        )
    # Fold 0 is the only one that every trial ran.
    first_fold_losses = curves[curves["fold"] == 0].groupby("trial")["loss"].min()
    for state, rows in trials.groupby("state"):
        colour, marker = TRIAL_STYLES[str(state)]
        history_ax.plot(rows["trial"], rows["loss"], marker, color=colour, label=state)
        for ax, name in zip(slice_axes, hyperparameter_names, strict=False):
            ax.plot(rows[name], first_fold_losses.reindex(rows["trial"]), marker, color=colour)
    for ax, name in zip(slice_axes, hyperparameter_names, strict=False):
        scale = HYPERPARAMETER_SCALES[name]
        ax.set(xlabel=format_name(name), xscale=scale, ylabel="Lowest on the first fold (nats)")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter("")
    history_ax.set(title="Trials", xlabel="Trial", ylabel="Held-out cross-entropy (nats)")
    best_trial = trials.loc[trials["state"] == "best", "trial"].item()
    for fold, curve in curves[curves["trial"] == best_trial].groupby("fold"):
        curve_ax.plot(curve["epoch"], curve["loss"], ".-", label=f"fold {fold}")
    curve_ax.set(title="The best trial", xlabel="Epoch", ylabel="Held-out cross-entropy (nats)")
    for ax in (history_ax, curve_ax):
        ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        ax.legend(frameon=True)
    return figure


@apply_style()
def plot_roc(tables: Mapping[str, pd.DataFrame], classes: Sequence[str]) -> Figure:
    """Plot the one-vs-rest ROC curves of `predictions`, with the AUCs of `evaluation`."""
    predictions = tables["predictions"]
    aucs = tables["evaluation"].query("metric == 'auc'").set_index("label")
    figure, ((ax,),) = create_figure(1, 1, 4.6, 4.5)
    ax.plot([0, 1], [0, 1], ":", color=MUTED_COLOUR)
    lines = {}
    for name, colour in assign_colours(classes).items():
        label = f"{name}: AUC {format_estimate(*aucs.loc[name, ['value', 'low', 'high']])}"
        is_positive, scores = predictions["label"] == name, predictions[f"p_{name}"]
        lines[label] = draw_roc_curve(ax, is_positive, scores, label, colour)
    ax.legend(lines.values(), lines, loc="lower right", title="Against the rest (95% CI)")
    return figure


@apply_style()
def plot_scores(predictions: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Plot each image's severity, or the probability of its label if `classes` are unordered."""
    rows = predictions.astype({"label": str}).reset_index(drop=True)
    label_indices = pd.Index(classes).get_indexer(rows["label"])
    probabilities = rows[[f"p_{name}" for name in classes]].to_numpy()
    if "severity" in rows:
        scores, title = rows["severity"].to_numpy(), "Severity score, from 1 to 9"
    else:
        scores, title = probabilities[rows.index, label_indices], "Probability of the grade"
    # In order of score, steps of the golden ratio keep neighbouring points apart.
    ranks = pd.Series(scores).groupby(label_indices).rank(method="first").to_numpy()
    y = label_indices + 0.7 * (ranks * GOLDEN_RATIO % 1 - 0.5)
    is_error = (rows["label"] != rows["predicted"]).to_numpy()
    colours = np.array(list(assign_colours(classes).values()))[label_indices]
    figure, ((ax,),) = create_figure(1, 1, 7, 0.8 + 0.75 * len(classes))
    style = {"rasterized": len(rows) > MAX_VECTOR_POINTS}
    ax.scatter(scores[~is_error], y[~is_error], 18, colours[~is_error], alpha=0.6, lw=0, **style)
    ax.scatter(scores[is_error], y[is_error], 30, colours[is_error], marker="x", **style)
    ax.set_yticks(range(len(classes)), classes)
    ax.set(xlabel=title, ylabel="Reference grade", ylim=(len(classes) - 0.5, -0.5))
    indices = np.argsort(~is_error, kind="stable")[:MAX_SCORE_TOOLTIPS]
    indices = indices[np.lexsort((scores[indices], label_indices[indices]))]
    texts = [
        f"Graded {row.label}, predicted {row.predicted}\n{title}: {score:.2f}\nPhotograph {row.id}"
        for row, score in zip(rows.iloc[indices].itertuples(), scores[indices], strict=True)
    ]
    add_tooltips(ax, scores[indices], y[indices], texts)
    return figure


@apply_style()
def plot_confusion(predictions: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Plot the counts of images by label and predicted class."""
    counts = pd.crosstab(predictions["label"].astype(str), predictions["predicted"])
    counts = counts.reindex(index=classes, columns=classes, fill_value=0).to_numpy()
    figure, ((ax,),) = create_figure(1, 1, 2 + 0.55 * len(classes), 1.4 + 0.55 * len(classes))
    ax.pcolormesh(range(len(classes)), range(len(classes)), counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts):
        text_colour = "white" if count > 0.6 * counts.max() else TEXT_COLOUR
        ax.text(column, row, count, ha="center", va="center", color=text_colour)
    ax.set_xticks(range(len(classes)), classes, rotation=20, ha="right")
    ax.set_yticks(range(len(classes)), classes)
    ax.set(xlabel="Predicted grade", ylabel="Reference grade", aspect=1)
    ax.invert_yaxis()
    ax.spines[:].set_visible(False)
    return figure


@apply_style()
def plot_reliability(points: pd.DataFrame, classes: Sequence[str]) -> Figure:
    """Plot each class's observed frequency against its predicted probability."""
    figure, axes = create_figure(1, len(classes), 2.6 * len(classes), 2.9)
    for ax, (name, colour) in zip(axes[0], assign_colours(classes).items(), strict=True):
        rows = points[points["label"] == name]
        ax.plot([0, 1], [0, 1], ":", color=MUTED_COLOUR)
        ax.plot(rows["predicted"], rows["observed"], "o-", color=colour)
        texts = []
        for _, x, y, count in rows[["predicted", "observed", "images"]].itertuples():
            ax.annotate(count, (x, y), (5, -10 if y > 0.1 else 4), textcoords="offset points")
            texts.append(f"{name}: predicted {x:.0%}, observed {y:.0%} of {count}")
        add_tooltips(ax, rows["predicted"], rows["observed"], texts)
        ax.set(title=name, xlabel="Predicted probability", ylabel="Observed frequency", aspect=1)
        ax.label_outer()
    return figure
