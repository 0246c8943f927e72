"""An evaluation's figures and tables, for a study's report and for an external validation."""

from collections.abc import Mapping

import pandas as pd

from ropml.checks.significance import get_headline_classes
from ropml.classifier.saved import ModelCard
from ropml.views import classifier
from ropml.views.baselines import collect_model_metrics, is_model_scope
from ropml.views.blocks import Block, Details, FigureBlock, Heading, Note, TableBlock
from ropml.views.formatting import METRIC_LABELS, capitalize_first

CLASS_METRICS = {"auc": "AUC", "sensitivity": "Sensitivity", "specificity": "Specificity"}
PREDICTIVE_METRICS = {"ppv": "PPV", "npv": "NPV", "average_precision": "Average precision"}
OVERALL_METRICS = {name: METRIC_LABELS[name] for name in ("accuracy", "kappa", "brier")}
INTERVAL_TEXT = "Parentheses give 95% confidence intervals."


def build_evaluation_blocks(card: ModelCard, tables: Mapping[str, pd.DataFrame]) -> list[Block]:
    """Return the curves, the metrics, the baselines and the subgroups."""
    predictions = tables["predictions"]
    evaluation = tables["evaluation"].rename(columns={"label": "Class"})
    sample = f"{len(predictions)} photographs of {predictions['patient'].nunique()} infants"
    return [
        FigureBlock(
            "roc",
            f"ROC curves of each class against the rest, on {sample}.",
            classifier.plot_roc(tables, card.classes),
        ),
        TableBlock(
            "class_metrics",
            f"Each class against the rest, on {sample}. {INTERVAL_TEXT}",
            pivot_metrics(evaluation, ["Class"], CLASS_METRICS),
        ),
        Note(
            "Sensitivity and specificity are at each class's own threshold, which was chosen "
            "without these photographs. Accuracy and kappa go by the most probable class. The "
            "intervals treat the infant as the sampling unit, and allow for a kind of error that "
            "no infant showed, so few infants give wide intervals even for a perfect result."
        ),
        FigureBlock(
            "scores",
            "Each photograph's score against its grade. Crosses are misgraded.",
            classifier.plot_scores(predictions, card.classes),
        ),
        FigureBlock(
            "confusion",
            "Photographs by reference grade and by the classifier's most probable class.",
            classifier.plot_confusion(predictions, card.classes),
        ),
        Heading("Beside other models"),
        _build_model_table(card, tables),
        Note("The differences between these models were not tested for significance."),
        Details("Predictive values and calibration", _build_calibration_blocks(card, tables)),
        *_build_subgroup_blocks(tables["breakdown"]),
        *_build_agreement_blocks(card, tables["agreement"]),
    ]


def build_exclusion_block(exclusion_counts: Mapping[str, int], ungradable: pd.DataFrame) -> Block:
    """Count the exclusions at import, and the ungradable photographs by problem and label."""
    rows = [(f"On import: {reason}", count) for reason, count in exclusion_counts.items()]
    rows += [
        (f"Not gradable: {problem} (graded {label})", len(group))
        for (problem, label), group in ungradable.groupby(["problem", "label"], observed=True)
    ]
    if not rows:
        return "No photograph was left out."
    table = pd.DataFrame(rows, columns=["Left out", "Photographs"])
    return TableBlock("exclusions", "Photographs that are in no result.", table)


def pivot_metrics(rows: pd.DataFrame, keys: list[str], headings: Mapping[str, str]) -> pd.DataFrame:
    """Return a row per value of `keys`, and an estimate for each metric in `headings`."""
    table = rows.loc[rows["metric"].isin(headings), keys].drop_duplicates()
    for metric, heading in headings.items():
        if len(estimates := rows.loc[rows["metric"] == metric, [*keys, "value", "low", "high"]]):
            names = {"value": heading, "low": f"{heading} low", "high": f"{heading} high"}
            table = table.merge(estimates.rename(columns=names), how="left", on=keys)
    return table


def _build_model_table(card: ModelCard, tables: Mapping[str, pd.DataFrame]) -> TableBlock:
    metrics = collect_model_metrics(tables)
    aucs = {f"auc{name}": f"AUC for {name}" for name in get_headline_classes(card)}
    metrics = metrics.assign(
        metric=metrics["metric"] + metrics["label"],
        Model=metrics["model"].map(capitalize_first),
        Photographs=metrics["count"],
    )
    return TableBlock(
        "model_comparison",
        f"The classifier beside other models. {INTERVAL_TEXT}",
        pivot_metrics(metrics, ["Model", "Photographs"], OVERALL_METRICS | aucs),
    )


def _build_calibration_blocks(card: ModelCard, tables: Mapping[str, pd.DataFrame]) -> list[Block]:
    evaluation = tables["evaluation"].rename(columns={"label": "Class"})
    blocks: list[Block] = []
    if len(table := pivot_metrics(evaluation, ["Class"], PREDICTIVE_METRICS)):
        caption = f"Predictive values at this cohort's mix of classes. {INTERVAL_TEXT}"
        blocks.append(TableBlock("predictive_values", caption, table))
    caption = (
        "Calibration: on the dotted line, probabilities come true as often as they say. Numbers "
        "count photographs."
    )
    figure = classifier.plot_reliability(tables["reliability"], card.classes)
    return [*blocks, FigureBlock("reliability", caption, figure)]


def _build_subgroup_blocks(breakdown: pd.DataFrame) -> list[Block]:
    rows = breakdown.rename(columns={"scope": "Scored", "count": "Count", "label": "Class"})
    is_model = is_model_scope(breakdown["scope"])
    baseline_table = TableBlock(
        "baseline_class_metrics",
        f"Other models, each at its own thresholds: each class against the rest. {INTERVAL_TEXT}",
        pivot_metrics(rows[is_model], ["Scored", "Class"], CLASS_METRICS),
    )
    blocks: list[Block] = [Details("Other models, by class", [baseline_table])]
    if is_model.all():
        return blocks
    subgroup_blocks: list[Block] = [
        TableBlock(
            "subgroup_metrics",
            f"The classifier by unit of analysis and by subgroup. {INTERVAL_TEXT}",
            pivot_metrics(rows[~is_model], ["Scored", "Count"], OVERALL_METRICS),
        ),
        TableBlock(
            "subgroup_class_metrics",
            f"Each class against the rest, by unit of analysis and by subgroup. {INTERVAL_TEXT}",
            pivot_metrics(rows[~is_model], ["Scored", "Class"], CLASS_METRICS),
        ),
        Note(
            "An eye's visit takes its photographs' mean probabilities and their most severe grade. "
            "A figure is undefined where the photographs lack a class that it needs, and has no "
            "interval where it rests on one infant."
        ),
    ]
    return [Details("By eye, infant, subgroup or fold", subgroup_blocks), *blocks]


def _build_agreement_blocks(card: ModelCard, agreement: pd.DataFrame) -> list[Block]:
    if agreement.empty:
        return []
    kappa_heading = "Quadratic kappa" if card.ordered else "Kappa"
    headings = ["Agreement of", "With", "Photographs", "Same class", kappa_heading]
    table = agreement[["one", "other", "images", "agreement", "kappa"]].set_axis(headings, axis=1)
    caption = "Agreement between each pair of raters."
    block = TableBlock("rater_agreement", caption, table, {"Same class": ".0%"})
    return [Details("Agreement with each grader", [block])]
