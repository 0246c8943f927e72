"""The section that lists likely label errors."""

from collections.abc import Mapping

import pandas as pd

from ropml.views.blocks import Block, Note, Section, TableBlock

LISTED_IMAGE_COUNT = 15
# An external validation's table has `image`, and a study's has `id` and `split`.
HEADINGS = {
    "image": "Photograph",
    "id": "Photograph",
    "split": "Split",
    "label": "Graded",
    "suggested": "Likeliest other grade",
    "votes": "Votes",
    "score": "Score",
}


def build_label_errors_section(tables: Mapping[str, pd.DataFrame]) -> Section:
    """Return the section, for a study's tables or those of an external validation."""
    errors = tables["label_errors"]
    has_votes = (errors["votes"] != "").any()
    table = (errors if has_votes else errors.drop(columns="votes")).filter(list(HEADINGS))
    if "split" in table and table["split"].nunique() == 1:
        table = table.drop(columns="split")
    evidence = "the model and the graders' votes" if has_votes else "the model"
    blocks: list[Block] = [
        f"For {errors['is_likely_error'].sum()} of {len(errors)} photographs, another grade is "
        f"likelier than the label, according to {evidence}. Each prediction is from a model that "
        "never saw the infant.",
        TableBlock(
            "suspect_labels",
            "The most suspect labels, scored from 0 to 1. label_errors.csv ranks every photograph.",
            table.head(LISTED_IMAGE_COUNT).rename(columns=HEADINGS),
        ),
        Note(
            "A listed photograph may be the model's error. Correcting only the labels that the "
            "model disputes inflates its metrics, so report the results "
            "from before such a review too."
        ),
    ]
    return Section("labels", "Labels", blocks)
