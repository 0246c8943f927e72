"""The section on the monotonic network."""

from ropml.views.baselines import CLASSIFIER_NAME, MONOTONIC_NAME, collect_model_metrics
from ropml.views.blocks import Block, Details, Note, Notice, Section, TableBlock
from ropml.views.evaluation_blocks import INTERVAL_TEXT, pivot_metrics
from ropml.views.formatting import METRIC_LABELS, get_concept_label, join_phrases
from ropml.views.report.inputs import ReportInputs
from ropml.views.summary import describe_second_opinion

DIRECTION_PHRASES = {
    1: "Severity can only rise with",
    -1: "Severity can only fall with",
    0: "It is free to use",
}
SCORE_HEADINGS = {
    "correctness": "Correctness",
    "completeness": "Completeness",
    "compactness": "Compactness (bytes)",
}


def build_opinion_section(inputs: ReportInputs) -> Section:
    tables, term = inputs.tables, inputs.evaluation_term
    sentences = [
        "It is a monotonic network, and explains itself by a rule, a similar case and an opponent."
    ]
    for direction, phrase in DIRECTION_PHRASES.items():
        names = tables["opinion_directions"].query(f"direction == {direction}")["feature"]
        if labels := [get_concept_label(name, lowercase=True) for name in names]:
            sentences.append(f"{phrase} {join_phrases(labels)}.")
    if inputs.has_fold_specific_measures:
        sentences.append("Those are the final network's measures; each fold selected its own.")
    blocks: list[Block] = [describe_second_opinion(tables), " ".join(sentences)]
    if (opinion_count := len(tables["opinions"])) < len(tables["predictions"]):
        blocks.append(
            Notice(
                f"The monotonic network's figures cover {opinion_count} of the "
                f"{len(tables['predictions'])} {term} photographs: the others lack one of its "
                "measures."
            )
        )
    metrics = collect_model_metrics(tables)
    metrics = metrics[metrics["metric"].isin(METRIC_LABELS)]
    metrics = metrics.assign(
        Metric=metrics["metric"].map(METRIC_LABELS) + metrics["label"], metric=metrics["model"]
    )
    model_headings = {CLASSIFIER_NAME: "Classifier", MONOTONIC_NAME: "Monotonic network"}
    scores = tables["opinion_scores"].rename(columns={"score": "metric"})
    scores["Explanation"] = scores["kind"].str.capitalize()
    score_blocks: list[Block] = [
        TableBlock(
            "explanation_scores",
            f"The explanations' mean scores on the {term} photographs. {INTERVAL_TEXT}",
            pivot_metrics(scores, ["Explanation"], SCORE_HEADINGS),
            dict(zip(SCORE_HEADINGS.values(), (".0%", ".0%", ".0f"), strict=True)),
        ),
        Note(
            "Completeness is the fraction of training photographs that an explanation covers; "
            "correctness, the fraction of those that have the predicted grade (0 if it covers "
            "none); compactness, its compressed size."
        ),
    ]
    blocks += [
        TableBlock(
            "second_opinion_metrics",
            f"Both networks on the {term} photographs. {INTERVAL_TEXT}",
            pivot_metrics(metrics, ["Metric"], model_headings),
        ),
        Details("The quality of its explanations", score_blocks),
    ]
    return Section("second-opinion", "Second opinion", blocks)
