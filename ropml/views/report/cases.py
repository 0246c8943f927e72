"""The sections on single photographs: the misgraded ones, and those explained in full."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ropml.classifier.saved import ModelCard
from ropml.views.blocks import Block, Details, Fragment, Heading, Note, Section, TableBlock
from ropml.views.formatting import format_count
from ropml.views.report.inputs import ReportInputs

MAX_DISPLAYED_ERRORS = 48


def build_errors_section(inputs: ReportInputs) -> Section:
    card, predictions = inputs.card, inputs.tables["predictions"]
    errors = list_errors(card, predictions)
    error_count = (errors["label"] != errors["predicted"]).sum()
    finding = (
        f"The most probable class differs from the grade in {error_count} of the "
        f"{len(predictions)} {inputs.evaluation_term} photographs."
    )
    if errors.empty:
        return Section("errors", "Misgraded photographs", [finding])
    severe_class, false_negatives = card.classes[-1], errors[errors["is_false_negative"]]
    if len(false_negatives):
        milder_count = (false_negatives["predicted"] != severe_class).sum()
        unflagged_count = (~false_negatives[f"flagged_{severe_class}"]).sum()
        finding += (
            f" Of those graded {severe_class}, {milder_count} got a "
            f"milder class, and {unflagged_count} stayed below the "
            f"threshold for {severe_class}."
        )
    blocks: list[Block] = [finding]
    for is_false_negative, rows in errors.head(MAX_DISPLAYED_ERRORS).groupby(
        "is_false_negative", sort=False
    ):
        if len(false_negatives):
            blocks.append(
                Heading(f"Missed {severe_class}" if is_false_negative else "Other errors")
            )
        blocks.append(Fragment("gallery.html", {"images": list(_draw_errors(inputs, rows))}))
    if (omitted_count := len(errors) - MAX_DISPLAYED_ERRORS) > 0:
        omitted = format_count(omitted_count, "further photograph")
        blocks.append(Note(f"The table lists {omitted}, and `ropml review` shows them all."))
    headings = {
        "id": "Photograph",
        "patient": "Infant",
        "label": "Graded",
        "predicted": "Predicted",
    }
    headings |= {f"p_{name}": f"P({name})" for name in card.classes}
    table = errors[list(headings)].rename(columns=headings)
    table_block = TableBlock("misgraded", "Each misgraded or missed photograph.", table)
    return Section(
        "errors", "Misgraded photographs", [*blocks, Details("As a table", [table_block])]
    )


def list_errors(card: ModelCard, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the misgraded rows: false negatives first, then the least probable grades.

    A false negative is of the most severe class, and is misgraded or not flagged.
    """
    rows = predictions.astype({"label": str})
    probabilities = rows[[f"p_{name}" for name in card.classes]].to_numpy()
    label_indices = pd.Index(card.classes).get_indexer(rows["label"])
    is_error, severe_class = rows["label"] != rows["predicted"], card.classes[-1]
    is_severe = (rows["label"] == severe_class) & card.ordered
    rows = rows.assign(
        is_false_negative=is_severe & (is_error | ~rows[f"flagged_{severe_class}"]),
        label_probability=probabilities[np.arange(len(rows)), label_indices],
    )
    rows = rows[is_error | rows["is_false_negative"]]
    return rows.sort_values(["is_false_negative", "label_probability"], ascending=[False, True])


def build_cases_section(inputs: ReportInputs) -> Section | None:
    if not inputs.cases:  # every outer fold selected another network or input than the final model
        return None
    blocks: list[Block] = [
        "The most confident correct prediction in each class, then the most serious errors.",
        Fragment("case_legend.html", {"concept_metadata": inputs.concept_metadata}),
    ]
    for case in inputs.cases:
        assert case.result.classification
        title = f"Graded {case.label}, predicted {case.result.classification.predicted_class}"
        context = {"case": case, "card": inputs.card}
        blocks.append(Details(f"{title}: {case.title}", [Fragment("report_case.html", context)]))
    return Section("cases", "Explained cases", blocks)


def _draw_errors(
    inputs: ReportInputs, errors: pd.DataFrame
) -> Iterator[tuple[np.ndarray, Sequence[Any]]]:
    for row in errors.to_dict("records"):
        title = f"Graded {row['label']}, predicted {row['predicted']}"
        details = f"Probability of {row['label']}: {row['label_probability']:.2f}"
        if row["is_false_negative"] and not row[f"flagged_{row['label']}"]:
            details += ", below its threshold"
        for photo in inputs.draw_images(row["id"])[:1]:
            yield photo, (title, details, row["id"])
