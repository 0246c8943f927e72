"""The order of a study report's sections."""

from collections.abc import Callable
from pathlib import Path

from ropml.views.blocks import Section
from ropml.views.document import write_document
from ropml.views.report.cases import build_cases_section, build_errors_section
from ropml.views.report.checklist import build_checklist_section
from ropml.views.report.cohort import build_cohort_section
from ropml.views.report.concepts import add_inner_br, build_concepts_section
from ropml.views.report.data_files import DATA_DESCRIPTIONS
from ropml.views.report.edits import build_edits_section, build_shortcuts_section
from ropml.views.report.features import build_features_section
from ropml.views.report.graders import build_graders_section
from ropml.views.report.inputs import ReportInputs
from ropml.views.report.label_errors import build_label_errors_section
from ropml.views.report.methods import build_methods_section
from ropml.views.report.model_card import build_model_card_section
from ropml.views.report.opinion import build_opinion_section
from ropml.views.report.overview import build_summary_section
from ropml.views.report.performance import build_performance_section
from ropml.views.report.quality import build_quality_section
from ropml.views.report.regrades import build_regrades_section
from ropml.views.report.screening import build_screening_section
from ropml.views.report.tuning import build_tuning_section

# A builder returns None if its section does not apply to the study.
SECTION_BUILDERS: tuple[Callable[[ReportInputs], Section | None], ...] = (
    build_performance_section,
    lambda inputs: build_screening_section(inputs.card, inputs.tables),
    lambda inputs: build_graders_section(inputs.card, inputs.tables),
    build_errors_section,
    # What the classifier responds to
    build_edits_section,
    build_shortcuts_section,
    build_concepts_section,
    build_opinion_section,
    # The data
    build_cohort_section,
    build_regrades_section,
    lambda inputs: build_label_errors_section(inputs.tables),
    build_quality_section,
    build_features_section,
    # Training
    build_tuning_section,
    # Examples
    build_cases_section,
)


def write_study_report(inputs: ReportInputs, output_directory: Path) -> None:
    """Write the page, its figures and its tables to `output_directory`."""
    sections = [section for build in SECTION_BUILDERS if (section := build(inputs))]
    if inputs.reads_photo:
        sections.sort(key=lambda section: section.anchor != "shortcuts")
    alerts = [alert for section in sections for alert in section.alerts]
    sections = [
        build_summary_section(inputs, sections),
        *sections,
        build_methods_section(inputs),
        build_model_card_section(inputs, alerts),
    ]
    write_document(
        output_directory,
        "ropml study report",
        [*sections, build_checklist_section(inputs, sections)],
        inputs.card,
        {
            **inputs.tables,
            "headline": add_inner_br(inputs.tables),
            "cohort": inputs.usable,
            "features": inputs.features.reset_index(),
        },
        DATA_DESCRIPTIONS,
    )
