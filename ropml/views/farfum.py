"""The page and terminal summary of `ropml farfum`."""

from pathlib import Path

import pandas as pd

from ropml.cohort import ImportedCohort
from ropml.comparison.farfum import IMAGE_COUNT, PATIENT_COUNT
from ropml.views.blocks import Block, Note, Notice, Section, TableBlock, select_estimate
from ropml.views.document import write_document
from ropml.views.formatting import format_estimate

TITLE = "FARFUM-RoP: ropml beside published figures"
CAPTION = (
    "ropml's pooled out-of-fold metrics, with 95% confidence intervals by infant, beside the "
    "figures that two public repositories report. No row is a paired comparison."
)
DEFINITIONS = (
    "Three-class AUC is the mean of the one-vs-rest AUCs. Kappa is Cohen's, for plus against the "
    "rest, averaged over graders or their pairs; ropml's threshold comes from the training folds. "
    "A mean's bounds are the means of its terms' bounds, which is conservative."
)


def write_farfum_report(
    table: pd.DataFrame,
    predictions: pd.DataFrame,
    cohort: ImportedCohort,
    output_directory: Path,
) -> None:
    """Write the page for `table`, the result of `compare_with_published`."""
    displayed_table = pd.DataFrame(
        {
            "Metric": table["metric"],
            **select_estimate(table, "ropml"),
            "Published": table["published"],
            "Published model": table["model"] + " (" + table["source"] + ")",
            "How its protocol differs": table["protocol_difference"],
        }
    )
    blocks: list[Block] = [
        *map(Notice, _check_completeness(cohort)),
        _describe_protocol(predictions, cohort),
        TableBlock("farfum", CAPTION, displayed_table, {"ropml": "z.3f", "Published": ".3f"}),
        Note(DEFINITIONS),
    ]
    write_document(
        output_directory, TITLE, [Section("results", "Results", blocks)], trained_on=cohort.origin
    )


def format_farfum_summary(
    table: pd.DataFrame, predictions: pd.DataFrame, cohort: ImportedCohort
) -> str:
    """Return a line per metric, with ropml's estimate and every published figure."""
    lines = [*_check_completeness(cohort), _describe_protocol(predictions, cohort)]
    for metric, rows in table.groupby("metric", sort=False):
        value, low, high = rows[["value", "low", "high"]].to_numpy()[0]
        published = ", ".join(f"{figure:.3f}" for figure in rows["published"])
        lines.append(
            f"{metric}: {format_estimate(value, low, high, 'z.3f')}; published {published}"
        )
    return "\n".join([*lines, "The published protocols differ from ropml's: see the table."])


def _check_completeness(cohort: ImportedCohort) -> list[str]:
    """Return a warning if more than 1% of the photographs are missing; a few are duplicates."""
    message = (
        f"This is not the complete FARFUM-RoP, which has {IMAGE_COUNT:,} photographs of "
        f"{PATIENT_COUNT} infants: {len(cohort.grades):,} were imported. Do not report these "
        "figures as results on it."
    )
    return [message] if abs(len(cohort.grades) / IMAGE_COUNT - 1) > 0.01 else []


def _describe_protocol(predictions: pd.DataFrame, cohort: ImportedCohort) -> str:
    text = (
        f"Nested {predictions['fold'].nunique()}-fold cross-validation by infant, on "
        f"{len(predictions):,} photographs of {predictions['patient'].nunique()} infants."
    )
    if excluded_count := len(cohort.grades) - len(predictions):
        text += (
            f" ropml excluded {excluded_count:,} more as ungradable. The published figures "
            "exclude almost none, so this favours ropml."
        )
    return text
