"""The report and the terminal summary of `ropml explain`."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from ropml.inference.external_model.explanation import ModelExplanation
from ropml.inference.external_model.settings import format_option
from ropml.views.blocks import Block, BulletList, Details, Note, Notice, Section, TableBlock
from ropml.views.concept_blocks import build_score_figure, build_score_notes, build_score_table
from ropml.views.document import write_document
from ropml.views.evaluation_blocks import build_exclusion_block
from ropml.views.formatting import METRIC_LABELS, format_count, format_estimate
from ropml.views.intervention import describe_intervention, plot_intervention
from ropml.views.intervention_blocks import build_effect_blocks, build_shortcut_blocks

CANDIDATE_HEADINGS = {
    "input": "Input",
    "scaling": "Scaling",
    "channel_order": "Channels",
    "resize": "Resize",
    "interpolation": "Interpolation",
    "auc": "Mean AUC",
    "accuracy": "Balanced accuracy",
    "selected": "Used",
}


def write_explanation_report(explanation: ModelExplanation, output_directory: Path) -> None:
    """Write index.html, figures/ and tables/ to `output_directory`."""
    intervention = explanation.intervention
    figures = dict(plot_intervention(intervention))
    sections = [
        Section("summary", "Summary", _build_summary_blocks(explanation)),
        Section("edits", "What edits change", build_effect_blocks(intervention, figures)),
        Section("shortcuts", "Shortcuts", build_shortcut_blocks(intervention, figures)),
        Section("options", "How the model was run", _build_option_blocks(explanation)),
        Section("agreement", "Agreement with the labels", _build_metric_blocks(explanation)),
        Section("concepts", "Concept attribution", _build_concept_blocks(explanation)),
    ]
    title = f"Model explanation: {explanation.model_name}"
    write_document(output_directory, title, sections, explanation.card, explanation.export_tables())


def format_explanation_summary(explanation: ModelExplanation) -> str:
    """Return the model's options, its metrics and the findings as lines for the terminal."""
    exclusions = explanation.exclusion_counts.items()
    return "\n".join(
        [
            *(f"{name} {value} ({origin})" for name, value, origin in _list_options(explanation)),
            *(f"Left out, {reason}: {count}" for reason, count in exclusions),
            *_describe_metrics(explanation),
            *_describe_findings(explanation),
        ]
    )


def _list_options(explanation: ModelExplanation) -> list[tuple[str, str, str]]:
    """Return the name, value and origin of each option that describes the model."""
    check = explanation.label_check
    values = {"outputs": ",".join(check.outputs)} | asdict(check.preprocessing)
    return [
        (format_option(name), value, explanation.origins[name])
        for name, value in values.items()
        if name != "channel_order" or values["input"] == "photo"
    ]


def _describe_findings(explanation: ModelExplanation) -> list[str]:
    classes = explanation.classes
    is_graded_scale = explanation.ordered or len(classes) == 2
    return describe_intervention(
        explanation.intervention, classes[-1:] if is_graded_scale else classes
    )


def _describe_metrics(explanation: ModelExplanation) -> list[str]:
    return [
        f"{METRIC_LABELS[row.metric]}{row.label}: {format_estimate(row.value, row.low, row.high)}"
        for row in explanation.metrics.itertuples()
        if row.metric in METRIC_LABELS
    ]


def _select_concept_scores(explanation: ModelExplanation) -> pd.DataFrame | None:
    """Return the scores, with R², at the pooling that best reproduces the model's log-odds."""
    if explanation.attribution is None:
        return None
    r2 = explanation.attribution.r2[["pooling", "concept", "r2"]]
    scores = explanation.attribution.scores.merge(r2)
    pooling = scores.groupby("pooling")["fidelity"].mean().fillna(0).round(2).idxmax()
    return scores[scores["pooling"] == pooling].sort_values(
        "label", key=lambda labels: labels.map(explanation.classes.index), kind="stable"
    )


def _build_summary_blocks(explanation: ModelExplanation) -> list[Block]:
    blocks: list[Block] = []
    if explanation.semi_synthetic:
        blocks.append(
            Notice(
                "Semi-synthetic photographs. This cohort's vessels were edited, and its grades "
                "describe the edits."
            )
        )
    if explanation.label_check.candidates.empty:
        blocks.append(
            Notice("The model's preprocessing and class order were not checked against the labels.")
        )
    introduction, *findings = _describe_findings(explanation)
    return [*blocks, introduction, BulletList(findings)]


def _build_option_blocks(explanation: ModelExplanation) -> list[Block]:
    shape, check = explanation.input_shape, explanation.label_check
    introduction = (
        f"Its input is {shape.height} × {shape.width} pixels with "
        f"{format_count(shape.channel_count, 'channel')}. Every number on this page depends on the "
        "options below, so confirm those that were inferred or assumed with whoever trained the "
        "model."
    )
    if check.preprocessing.input == "vessel-map" and not explanation.card:
        introduction += (
            " The vessel maps come from ropml's segmenter and show the field of view in a square, "
            "so the results describe that segmenter and this model together."
        )
    options = pd.DataFrame(_list_options(explanation), columns=["Option", "Value", "Origin"])
    blocks: list[Block] = [introduction, TableBlock("model_options", "The options.", options)]
    if len(candidates := check.candidates) > 1:
        orders = candidates["channel_order"].where(candidates["input"] == "photo", "–")
        table = candidates.assign(channel_order=orders)[list(CANDIDATE_HEADINGS)]
        caption = "Each preprocessing that was tried, on a sample of the labelled photographs."
        block = TableBlock("tried_preprocessing", caption, table.rename(columns=CANDIDATE_HEADINGS))
        blocks.append(Details("The alternatives", [block]))
    return [*blocks, Note(f"SHA-256 of the model's file: {explanation.model_sha256}")]


def _build_metric_blocks(explanation: ModelExplanation) -> list[Block]:
    predictions = explanation.predictions
    is_graded = predictions["problem"] == ""
    return [
        f"On {is_graded.sum()} photographs, with 95% confidence intervals over patients. These are "
        "test results only if the model was trained on none of these patients. ropml can check "
        "that only for a study's own classifier, and only by identical photographs.",
        BulletList(_describe_metrics(explanation)),
        build_exclusion_block(explanation.exclusion_counts, predictions[~is_graded]),
    ]


def _build_concept_blocks(explanation: ModelExplanation) -> list[Block]:
    if (scores := _select_concept_scores(explanation)) is None:
        return [f"Not available. {explanation.attribution_problem}"]
    tables: list[Block] = [
        build_score_table("concept_effects", scores, ["effect"]),
        build_score_table("br", scores, ["br"]),
        build_score_table("tcav_and_ubs", scores, ["tcav", "ubs"]),
        *build_score_notes(scores),
    ]
    return [
        "Concept vectors were fitted on half of the patients and scored on the others. These are "
        "regressions, which cannot separate signs that go together as the edits can.",
        *([build_score_figure(scores, "effect")] if scores["effect"].notna().any() else []),
        Details("Each concept's scores", tables),
    ]
