"""The sections on what editing the photographs does to the classifier."""

import pandas as pd

from ropml.checks.agreement import SCORES, find_disagreements
from ropml.checks.significance import get_headline_classes
from ropml.intervention import Intervention
from ropml.views.blocks import Block, Details, Note, Notice, Section, TableBlock
from ropml.views.concept_blocks import SCORE_HEADINGS, label_concepts
from ropml.views.intervention import (
    describe_disagreements,
    describe_shortcuts,
    describe_sign_effects,
    plot_nuisance_responses,
    plot_sign_responses,
)
from ropml.views.intervention_blocks import build_effect_blocks, build_shortcut_blocks
from ropml.views.report.inputs import ReportInputs
from ropml.views.summary import PHOTO_INPUT_NOTICE


def build_edits_section(inputs: ReportInputs) -> Section:
    result = Intervention.from_tables(inputs.tables)
    return Section(
        "edits",
        "What edits change",
        [
            " ".join(describe_sign_effects(result, get_headline_classes(inputs.card))),
            *build_effect_blocks(result, dict(plot_sign_responses(result))),
            *_build_comparison_blocks(inputs.tables["comparison"]),
        ],
    )


def build_shortcuts_section(inputs: ReportInputs) -> Section:
    result = Intervention.from_tables(inputs.tables)
    findings = describe_shortcuts(result, get_headline_classes(inputs.card))
    blocks: list[Block] = [
        " ".join(findings) or "The edits gave no estimate of reliance on a shortcut.",
        *build_shortcut_blocks(result, dict(plot_nuisance_responses(result))),
    ]
    if count := inputs.substituted_fold_count:
        blocks.append(
            Note(
                f"In {count} of the {inputs.fold_count} outer folds, these tests ran on a model "
                "with the final network and input, and not on the one that the metrics describe."
            )
        )
    if not inputs.reads_photo:
        return Section("shortcuts", "Shortcuts", blocks)
    notice = Notice(
        f"{PHOTO_INPUT_NOTICE} If a camera or a site goes with the grade in this cohort, the "
        "metrics overstate its accuracy elsewhere. Test that with `ropml evaluate` on another "
        "camera's photographs."
    )
    return Section("shortcuts", "Shortcuts", [notice, *blocks], [PHOTO_INPUT_NOTICE])


def _build_comparison_blocks(comparison: pd.DataFrame) -> list[Block]:
    if comparison.empty:
        return []
    headings = {"intervention": "Edits"} | {score: SCORE_HEADINGS[score] for score in SCORES}
    columns = {"sign": "Sign", "label": "Class", "concept": "Concept"} | headings
    directions = comparison[[f"{score}_direction" for score in headings]]
    table = label_concepts(comparison)[list(columns)].rename(columns=columns)
    table["Significant"] = [
        ", ".join(name for name, flag in zip(headings.values(), row, strict=True) if flag) or "none"
        for row in directions.isin([-1, 1]).to_numpy()
    ]
    sentences = describe_disagreements(find_disagreements(comparison))
    if directions.isna().any(axis=None):
        sentences.append("Undefined scores, and edits without a p-value, were not compared.")
    blocks: list[Block] = [
        " ".join(sentences)
        or "Each score agrees with the edits, for at least one concept of each sign.",
        TableBlock("score_comparison", "The edits' effects beside the concept scores.", table),
        Note("The concept scores come from unedited photographs, in which the signs go together."),
    ]
    return [Details("Beside the concept vectors", blocks)]
