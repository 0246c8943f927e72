"""The section on screening: the endpoints at a stated sensitivity, and the referral outcome."""

from collections.abc import Iterator, Mapping

import pandas as pd
from matplotlib.figure import Figure

from ropml.classifier.breakdown import IMAGE_SCOPE, INFANT_SCOPE
from ropml.classifier.decision_rules import UNCERTAIN_OUTCOME, compute_min_patient_count
from ropml.classifier.endpoints import list_endpoints
from ropml.classifier.saved import ModelCard
from ropml.study.evaluation import BIRTH_SCOPE_PREFIX
from ropml.views.baselines import is_model_scope
from ropml.views.blocks import (
    Block,
    BulletList,
    Details,
    FigureBlock,
    Heading,
    Note,
    Section,
    TableBlock,
    select_estimate,
)
from ropml.views.evaluation_blocks import INTERVAL_TEXT, pivot_metrics
from ropml.views.formatting import format_estimate
from ropml.views.roc import draw_roc_curve
from ropml.views.roc_panels import create_roc_panels, draw_operating_point
from ropml.views.style import PALETTE, apply_style

Tables = Mapping[str, pd.DataFrame]

RANKING_HEADINGS = {"auc": "AUC", "average_precision": "Average precision"}
DECISION_HEADINGS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
}


def build_screening_section(card: ModelCard, tables: Tables) -> Section:
    """Return the section, for a study's tables or those of an external validation."""
    metrics = tables["endpoints"]
    scopes = metrics["scope"]
    is_birth_baseline = scopes.str.startswith(BIRTH_SCOPE_PREFIX)
    is_unit, is_model = scopes.isin([IMAGE_SCOPE, INFANT_SCOPE]), is_model_scope(scopes)
    is_main = is_unit | is_model
    caption = "ROC curves of the endpoints. Dots are the operating points, with 95% intervals."
    blocks: list[Block] = [
        BulletList(describe_screening(tables)),
        FigureBlock("endpoint_roc", caption, _plot_endpoints(card, tables)),
        *_tabulate_endpoints(pd.concat([metrics[is_unit], metrics[is_model]]), "screening"),
        Note(
            "PPV, NPV and average precision hold only at this cohort's prevalence. An infant takes "
            + (
                "its most severe grade, and the mean probabilities of its worst eye and visit."
                if card.ordered
                else "the mean probabilities of its photographs, unless their labels differ."
            )
        ),
    ]
    if not is_birth_baseline.any():
        blocks.append(
            Note(
                "There is no baseline on gestational age and birth weight. It needs either column, "
                "imported with --keep, and every training set needs values for infants of every "
                "class in at least two folds."
            )
        )
    if not is_main.all():
        blocks.append(
            Details("Other subsets", list(_tabulate_endpoints(metrics[~is_main], "subset")))
        )
    if "referral" not in tables:
        blocks.append(
            Note("This model has no operating points or referral rule. `ropml run` fits them.")
        )
        return Section("screening", "Screening", blocks)
    blocks += [
        _build_threshold_details(tables["operating_points"]),
        *_build_referral_blocks(tables),
    ]
    return Section("screening", "Screening", blocks, list_screening_alerts(tables))


def describe_screening(tables: Tables) -> list[str]:
    """Return a line for each endpoint, with its AUC and its operating point."""
    lines = []
    image_metrics = tables["endpoints"][tables["endpoints"]["scope"] == IMAGE_SCOPE]
    for name, rows in image_metrics.groupby("label", sort=False):
        texts = {
            row.metric: format_estimate(row.value, row.low, row.high) for row in rows.itertuples()
        }
        line = f"Screening for {name}: AUC {texts['auc']}"
        if "operating_points" in tables:
            target = _format_percentage(tables["operating_points"]["sensitivity"].iloc[0])
            line += (
                f"; at the threshold chosen for {target} sensitivity, sensitivity "
                f"{texts['sensitivity']} and specificity {texts['specificity']}"
            )
        lines.append(f"{line}.")
    return lines


def list_screening_alerts(tables: Tables) -> list[str]:
    """Return a sentence for each stated rate that lies above its confidence interval."""
    if "referral" not in tables:
        return []
    target = tables["operating_points"]["sensitivity"].iloc[0]
    rows = tables["endpoints"].query("metric == 'sensitivity'")
    shortfalls = rows[(rows["scope"] == IMAGE_SCOPE) & (rows["high"] < target)]
    return [
        f"The sensitivity for {row.label} is {row.value:.0%}, "
        f"significantly below the stated {_format_percentage(target)}."
        for row in shortfalls.itertuples()
    ] + [
        f"The referral rule covers {row.value:.0%} of {row.label or 'all'} photographs, "
        f"significantly below the stated {_format_percentage(row.target)}."
        for row in tables["referral"].query("is_below_target").itertuples()
    ]


def _format_percentage(fraction: float) -> str:
    return f"{100 * fraction:.4g}%"


def _tabulate_endpoints(metrics: pd.DataFrame, prefix: str) -> Iterator[TableBlock]:
    keys = {"label": "Endpoint", "scope": "Scored", "count": "Count"}
    rows = pd.concat(group for _, group in metrics.groupby("label", sort=False)).rename(
        columns=keys
    )
    for name, headings, caption in (
        ("ranking", RANKING_HEADINGS, "AUC and average precision for each endpoint."),
        ("decisions", DECISION_HEADINGS, "Each endpoint at its operating point."),
    ):
        if len(table := pivot_metrics(rows, list(keys.values()), headings)):
            yield TableBlock(f"{prefix}_{name}", f"{caption} {INTERVAL_TEXT}", table)


@apply_style()
def _plot_endpoints(card: ModelCard, tables: Tables) -> Figure:
    endpoints = list_endpoints(card.classes, card.ordered)
    figure, axes = create_roc_panels(list(endpoints))
    metrics = dict(iter(tables["endpoints"].groupby(["label", "scope"])))
    for ax, (name, class_indices) in zip(axes, endpoints.items(), strict=True):
        classes = [card.classes[index] for index in class_indices]
        for scope, rows, noun, colour in (
            (IMAGE_SCOPE, tables["predictions"], "Photographs", PALETTE[0]),
            (INFANT_SCOPE, tables["infants"], "Infants", PALETTE[1]),
        ):
            if rows.empty:
                continue
            estimates = metrics[name, scope].set_index("metric")
            label = (
                f"{noun}: AUC {format_estimate(*estimates[['value', 'low', 'high']].loc['auc'])}"
            )
            scores = rows[[f"p_{class_name}" for class_name in classes]].sum(axis=1)
            draw_roc_curve(ax, rows["label"].isin(classes), scores, label, colour)
            if "sensitivity" in estimates.index:
                draw_operating_point(ax, estimates, noun, color=colour, marker="o")
        ax.legend(loc="lower right", fontsize=7)
    return figure


def _build_threshold_details(points: pd.DataFrame) -> Details:
    headings = {
        "fold": "Outer fold",
        "label": "Endpoint",
        "threshold": "Positive from a probability of",
        "training_patients": "Positive training infants",
    }
    if (points["fold"] < 0).all():
        del headings["fold"]
    table = points[list(headings)].rename(columns=headings)
    caption = (
        "Each threshold comes from out-of-fold predictions on its model's training set, "
        "never from the evaluated infants."
    )
    formats = {headings["threshold"]: ".3g"}
    return Details("Thresholds", [TableBlock("screening_thresholds", caption, table, formats)])


def _build_referral_blocks(tables: Tables) -> Iterator[Block]:
    metrics = {name: rows.set_index("label") for name, rows in tables["referral"].groupby("metric")}
    coverage, target = metrics["coverage"], metrics["coverage"]["target"].iloc[0]
    referred, accuracy = (
        format_estimate(row["value"], row["low"], row["high"], ".0%")
        for row in (metrics["referred"].iloc[0], metrics["accuracy_not_referred"].iloc[0])
    )
    yield Heading("Uncertain photographs")
    yield (
        f"The outcome is “{UNCERTAIN_OUTCOME}” for {referred} of photographs: those for which more "
        f"than one grade remains possible. Accuracy on the others is {accuracy}."
    )
    if names := coverage.index[coverage["is_never_excluded"]].tolist():
        yield (
            f"With fewer than {compute_min_patient_count(target)} training infants in a class, a "
            f"model cannot exclude it at this coverage, and refers more. "
            f"That applies to {', '.join(names)}. Add infants, or lower evaluate.coverage."
        )
    columns = [
        select_estimate(coverage, "Coverage"),
        select_estimate(metrics["referred"], "Referred"),
    ]
    table = pd.concat(columns, axis=1).rename(index={"": "any"}).reset_index(names="Graded")
    caption = (
        "Conformal prediction. Coverage is how often an infant's grade is among the possible ones, "
        f"averaged over infants; the target is {_format_percentage(target)} for each grade."
    )
    yield TableBlock("referral_coverage", caption, table, {"Coverage": ".0%", "Referred": ".0%"})
