"""Where a study's report answers each item of TRIPOD+AI, and what its authors must add.

The numbers are those of Collins et al., BMJ 2024;385:e078378. The wording is not.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pandas as pd

from ropml.cohort.identifiers import is_group_header
from ropml.cohort.regrades import count_regrades
from ropml.views.blocks import Block, Details, Note, Section, TableBlock
from ropml.views.formatting import join_phrases
from ropml.views.report.inputs import ReportInputs


class ChecklistItem(NamedTuple):
    """`answer` is in the section `anchor`; `missing` is what only the authors can supply."""

    number: str
    topic: str
    anchor: str = ""
    answer: str = ""
    missing: str = ""

    @property
    def status(self) -> str:
        if not self.answer:
            return "Authors only"
        return "Report and authors" if self.missing else "Report"


def build_checklist_section(inputs: ReportInputs, sections: Sequence[Section]) -> Section:
    """Return the section, whose items link to `sections`."""
    items, titles = list_checklist_items(inputs), {item.anchor: item.title for item in sections}
    table = pd.DataFrame(
        [
            (
                item.number,
                item.topic,
                item.status,
                titles[item.anchor] if item.anchor else "",
                item.answer,
                item.missing,
            )
            for item in items
        ],
        columns=["Item", "Topic", "Answered by", "Section", "In this report", "Authors must add"],
    )
    counts = table["Answered by"].value_counts()
    block = TableBlock(
        "tripod_ai_checklist",
        "TRIPOD+AI's items by number, with the source of each answer.",
        table,
        links={"Section": [item.anchor for item in items]},
    )
    blocks: list[Block] = [
        f"Of TRIPOD+AI's {len(items)} items and subitems, this report answers {counts['Report']} "
        f"and partly answers {counts['Report and authors']}. Only the authors can answer the other "
        f"{counts['Authors only']}.",
        Details("The checklist", [block]),
        Note("The topics are paraphrases. Submit the official form (BMJ 2024;385:e078378)."),
    ]
    return Section("checklist", "TRIPOD+AI checklist", blocks)


def list_checklist_items(inputs: ReportInputs) -> list[ChecklistItem]:
    """Return every item in order, with the answers that hold for this study."""
    subgroups = join_phrases(inputs.subgroup_columns) if inputs.subgroup_columns else ""
    by_subgroup = f"Metrics by {subgroups}." if subgroups else ""
    subgroup_anchor = "performance" if subgroups else ""
    sites = list(filter(is_group_header, inputs.subgroup_columns))
    by_site = ("performance", f"Metrics by {join_phrases(sites)}.") if sites else ("", "")
    regrade_count = count_regrades(inputs.cohort, inputs.tables["predictions"]["id"]).total
    regrades = "The grades that a review changed, and how many after seeing the model."
    if inputs.is_cross_validated:
        partition = f"Nested {inputs.fold_count}-fold cross-validation by infant."
        difference = "None: every infant serves both, in different folds."
        comparison = "Grades by fold. No separate evaluation set exists."
    else:
        partition = "A training set and a test set, divided by infant."
        difference = "One cohort, processed identically. The table compares the two sets."
        comparison = "The training set beside the test set."
    mask_maker = "Who drew the vessel masks." if inputs.cohort.masks else ""
    item = ChecklistItem
    # fmt: off
    return [
        item("1", "Paper's title", missing="A title naming the task, the infants and the grade."),
        item("2", "Abstract", "summary", "The main figures.", "The abstract itself."),
        item("3a", "Clinical background", missing="Why a model is needed, and earlier models."),
        item("3b", "Who it is for", "model-card", "Research use only.",
             "Its intended role in screening, and its users."),
        item("3c", "Unequal burden", missing="Groups in which disease or care is known to differ."),
        item("4", "Aims", missing="The question. This study develops and internally validates."),
        item("5a", "Origin of the data", missing="The source, and how typical its infants are."),
        item("5b", "Collection period", missing="First and last dates. ropml stores none."),
        item("6a", "Sites", missing="The units, their number and their locations."),
        item("6b", "Who was included", "cohort", "Photographs excluded by ropml, with reasons.",
             "The criteria for screening and enrolment."),
        item("6c", "Treatment", missing="Whether treated eyes were included, and how."),
        item("7", "Preprocessing and checks", "quality", "Data checks and sample segmentations.",
             "Any step before import, and whether exclusions differed between groups."),
        item("8a", "Reference standard", "methods", "The classes.",
             "Their definitions, and how and when grades were given."),
        item("8b", "The graders", missing="Their training, experience and background."),
        item("8c", "Masking of graders", *(("methods", regrades) if regrade_count else ("", "")),
             "What the original graders could see."),
        item("9a", "Choice of inputs", "methods", "The input, and any search over inputs.",
             "The reason for that choice."),
        item("9b", "Definition of inputs", "model-card", "The input and its size.",
             "Cameras, lenses and the imaging protocol."),
        item("9c", "Judgement in the inputs", "methods",
             "Masks were supplied." if mask_maker else "None: segmentation is automatic.",
             mask_maker),
        item("10", "Study size", "cohort", "Infants and photographs in each set.",
             "Why that number suffices."),
        item("11", "Missing data", "cohort", "Exclusions by reason, and missing values by column."),
        item("12a", "Use of the data", "methods", partition),
        item("12b", "Transformation of inputs", "methods", "Resizing and augmentation."),
        item("12c", "Model building", "methods", "Network, training, tuning and validation.",
             "Any earlier runs that influenced the settings."),
        item("12d", "Clustering", "methods", "Intervals treat the infant as the unit.",
             "How sites were handled, if there were several."),
        item("12e", "Measures of performance", "methods", "Metrics, intervals and comparators."),
        item("12f", "Updating: methods", "methods", "No evaluated model was updated.",
             "Any change made after seeing these results."),
        item("12g", "Computing predictions", "model-card", "The stored model, run by ropml."),
        item("13", "Unequal class sizes", "methods", "Class weights, undone by the calibration."),
        item("14", "Fairness", subgroup_anchor, by_subgroup,
             "The groups that matter, and any step taken for them."),
        item("15", "Outputs and thresholds", "methods", "Probabilities and threshold rules."),
        item("16", "Development against evaluation data", "cohort", difference),
        item("17", "Ethics", missing="The committee, and consent or its waiver."),
        item("18a", "Funding", missing="The funders and their part."),
        item("18b", "Competing interests", missing="Each author's."),
        item("18c", "Protocol", missing="Where it is, or that there was none."),
        item("18d", "Registration", missing="The registry's number, or that there is none."),
        item("18e", "Access to data", missing="Whether and how others can obtain them."),
        item("18f", "Access to code", "methods", "The software's version and settings.",
             "Where the study's repository is."),
        item("19", "Families' involvement", missing="Any part of parents or the public, or none."),
        item("20a", "Participant flow", "cohort", "The flow diagram, from the import onwards.",
             "Infants screened but never imported."),
        item("20b", "Cohort characteristics", "cohort", "Grades, measures and kept columns.",
             "Dates, treatments, and demographics that were not imported."),
        item("20c", "The sets compared", "cohort", comparison),
        item("21", "Numbers in each analysis", "cohort", "Counts by grade, set and fold."),
        item("22", "The model itself", "model-card", "Its file, input and thresholds.",
             "Where to obtain it, and on what terms."),
        item("23a", "Results", "performance", f"Metrics with intervals. {by_subgroup}".strip(),
             "" if subgroups else "Results in key subgroups: set evaluate.by."),
        item("23b", "Variation between sites", *by_site,
             "Results by site, if there were several and none is listed: set evaluate.by."),
        item("24", "Updating: results", missing="Results of any change under 12f, or none."),
        item("25", "Meaning of the results", missing="Your reading, beside earlier studies."),
        item("26", "Weaknesses", "model-card", "Those that ropml can detect.",
             "Those of the design, the sample and the grades."),
        item("27a", "Poor inputs in use", "model-card", "They get a reason and no grade.",
             "What happens to that infant next."),
        item("27b", "Demands on users", missing="What users must do, and the skill it takes."),
        item("27c", "Further work", missing="Next studies, such as an external validation."),
    ]
    # fmt: on
