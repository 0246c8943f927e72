"""The figures and tables of an `Intervention`, for a study's report and for `ropml explain`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from ropml.intervention import Intervention
from ropml.views.blocks import (
    Block,
    Details,
    FigureBlock,
    Note,
    TableBlock,
    select_estimate,
)
from ropml.views.formatting import capitalize_first, format_number

FIGURE_CAPTIONS = {
    "dose_response": "The mean change from the sham edit, with 95% intervals. A photograph near "
    "one end of the cohort's range is edited towards the other, so the doses have different "
    "photographs.",
    "photo_effects": "Each photograph's own effect, with the cohort's effect and its 95% interval "
    "in black.",
    "nuisance_response": "The mean change from the original photograph, with 95% intervals. None "
    "of these edits changes the disease.",
}
SEPARATION_LABELS = {
    "survives_erasure": "Survives erasing the vessels",
    "survives_surround": "Survives replacing the surround",
    "explained_by_signs": "Explained by the two signs",
}
EFFECT_HEADING = "Change in log-odds"


def build_effect_blocks(result: Intervention, figures: Mapping[str, Figure]) -> list[Block]:
    """Return the signs' effects. `figures` are those of `plot_intervention`, by name."""
    deviations = result.ranges.set_index("concept")["sd"]
    return [
        "Each photograph's vessels were bent, straightened, widened and narrowed, one sign at a "
        "time, and compared with a sham edit. A standard deviation (SD) of the major vessels' "
        f"measure in this cohort is {format_number(deviations['tortuosity'], '.2g')} rad/px for "
        f"tortuosity and {format_number(deviations['dilation'])} px for dilation.",
        *_select_figure(figures, "dose_response"),
        _build_effect_table(
            "sign_effects", "The effect of one SD more of each sign.", result.effects, "Sign"
        ),
        Note(
            "Intervals and p-values allow for the edits' side effects, so a small effect beside a "
            "large one is not claimed. p-values are corrected for the signs and classes tested; "
            "intervals are not."
        ),
        Details(
            "Each photograph, and both signs together",
            [
                *_select_figure(figures, "photo_effects"),
                _build_effect_table(
                    "sign_interaction",
                    "The interaction of the signs, per SD of each.",
                    result.interaction.assign(concept="tortuosity × dilation"),
                    "Signs",
                ),
                Note(_describe_edit_counts(result)),
            ],
        ),
    ]


def build_shortcut_blocks(result: Intervention, figures: Mapping[str, Figure]) -> list[Block]:
    """Return the tests of what the model reads besides the vessels."""
    separation = result.separation
    table = pd.DataFrame(
        {"Test": separation["quantity"].map(SEPARATION_LABELS), "Class": separation["label"]}
    ).join(select_estimate(separation, "Fraction", ["fraction", "fraction_low", "fraction_high"]))
    blocks: list[Block] = [
        TableBlock(
            "shortcut_tests",
            "Fractions of each class's separation, with 95% confidence intervals.",
            table,
            {"Fraction": "z.0%"},
        ),
        Note(
            "A class's separation is its photographs' mean log-odds for it, minus the other "
            "photographs'. A model that reads the vessels loses it when they are erased. A "
            "fraction is undefined where no separation is shown. The signs cannot explain a middle "
            "class, which responds to each in both directions."
        ),
    ]
    if not result.nuisances["photo_count"].any():
        photos = result.photos
        reads_masks = photos["is_edited"].any() and photos["exposure"].isna().all()
        return [
            *blocks,
            "Exposure, colour, blur, compression and the surround were not edited."
            + " They cannot affect a classifier that reads your own masks." * bool(reads_masks),
        ]
    nuisance_blocks: list[Block] = [
        *_select_figure(figures, "nuisance_response"),
        _build_effect_table(
            "nuisance_effects",
            "The effect of each nuisance. p-values are corrected for those and the classes tested.",
            result.nuisances.assign(concept=result.nuisances["unit"]),
            "Edit",
        ),
    ]
    return [*blocks, Details("Exposure, colour, blur, compression and surround", nuisance_blocks)]


def _select_figure(figures: Mapping[str, Figure], name: str) -> list[Block]:
    return [FigureBlock(name, FIGURE_CAPTIONS[name], figures[name])] if name in figures else []


def _build_effect_table(name: str, caption: str, rows: pd.DataFrame, heading: str) -> TableBlock:
    table = (
        pd.DataFrame({heading: rows["concept"].map(capitalize_first), "Class": rows["label"]})
        .join(select_estimate(rows, EFFECT_HEADING, ["effect", "effect_low", "effect_high"]))
        .assign(p=rows["p_value"], Photographs=rows["photo_count"])
    )
    caption += " Parentheses give 95% confidence intervals."
    return TableBlock(name, caption, table, {EFFECT_HEADING: "+z.2f", "p": "p"})


def _describe_edit_counts(result: Intervention) -> str:
    photos, edits = result.photos, result.edits
    counts = edits.query("not in_range")["kind"].value_counts(sort=False)
    out_of_range = ", ".join(f"{count} for {kind}" for kind, count in counts.items())
    sentences = [
        f"{photos['is_edited'].sum()} of {len(photos)} photographs were edited, into {len(edits)} "
        "versions.",
        f"Measured afterwards, some versions leave the cohort's range: {out_of_range}."
        if out_of_range
        else "No measured version leaves the cohort's range.",
    ]
    for subject, rows in {
        "Photographs that could not be edited": photos,
        "Versions left out of the effects": edits,
    }.items():
        problem_counts = rows["problem"].value_counts().items()
        sentences += [f"{subject} ({name}): {count}." for name, count in problem_counts if name]
    return " ".join(sentences)
