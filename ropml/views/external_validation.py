"""The report and the terminal summary of an external validation."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ropml.inference.distribution import NO_CHECK_NOTICE
from ropml.inference.external_validation import DISTRIBUTION_GROUP, ExternalValidation
from ropml.views.blocks import BulletList, Section
from ropml.views.document import write_document
from ropml.views.evaluation_blocks import build_evaluation_blocks, build_exclusion_block
from ropml.views.formatting import format_estimate
from ropml.views.report.data_files import DATA_DESCRIPTIONS
from ropml.views.report.graders import build_graders_section
from ropml.views.report.label_errors import build_label_errors_section
from ropml.views.report.screening import (
    build_screening_section,
    describe_screening,
    list_screening_alerts,
)
from ropml.views.summary import describe_cautions, format_metrics

TITLE = "External validation"


def write_validation_report(validation: ExternalValidation, output_directory: Path) -> None:
    """Write index.html, figures/ and tables/ to `output_directory`."""
    card, tables = validation.card, validation.tables
    introduction, *findings = _summarize_validation(validation)
    exclusions = build_exclusion_block(validation.exclusion_counts, tables["ungradable"])
    sections = [
        Section("summary", "Summary", [introduction, BulletList(findings), exclusions]),
        Section("performance", "Performance", build_evaluation_blocks(card, tables)),
        build_screening_section(card, tables),
        *filter(None, [build_graders_section(card, tables)]),
        build_label_errors_section(validation.export_tables()),
    ]
    write_document(
        output_directory, TITLE, sections, card, validation.export_tables(), DATA_DESCRIPTIONS
    )


def format_validation_summary(validation: ExternalValidation) -> str:
    """Return the main metrics, the cautions and the exclusions as lines for the terminal."""
    exclusions = validation.exclusion_counts.items()
    exclusion_lines = [f"Left out, {reason}: {count}" for reason, count in exclusions]
    return "\n".join(_summarize_validation(validation) + exclusion_lines)


def _summarize_validation(validation: ExternalValidation) -> list[str]:
    card, tables = validation.card, validation.tables
    test_set_label = "semi-synthetic external" if validation.semi_synthetic else "external"
    return [
        *format_metrics(card, tables, test_set_label),
        *describe_screening(tables),
        *list_screening_alerts(tables),
        _describe_distribution(tables),
        *describe_cautions(card, tables),
    ]


def _describe_distribution(tables: Mapping[str, pd.DataFrame]) -> str:
    if "out_of_distribution" not in (predictions := tables["predictions"]):
        return NO_CHECK_NOTICE
    if not (count := predictions["out_of_distribution"].sum()):
        return "No photograph is out of distribution."
    rows = tables["breakdown"].query("metric == 'accuracy'")
    accuracies = [
        f"{str(row.scope).rpartition(' ')[2]} {format_estimate(row.value, row.low, row.high)}"
        for row in rows[rows["scope"].str.startswith(f"{DISTRIBUTION_GROUP}: ")].itertuples()
    ]
    return (
        f"{count} of {len(predictions)} photographs are out of distribution: the metrics above "
        "include them, but `ropml predict` would not grade them. "
        f"Accuracy by {DISTRIBUTION_GROUP}: {'; '.join(accuracies)}."
    )
