"""The model card: what the final model is, what it is for, and how far it was tested."""

import pandas as pd

from ropml import __version__
from ropml.checks.cautions import SYNTHETIC_NOTICES
from ropml.views.baselines import describe_baselines
from ropml.views.blocks import Section, TableBlock, TextFile
from ropml.views.formatting import (
    INITIAL_WEIGHTS_LABELS,
    INPUT_LABELS,
    capitalize_first,
    format_network,
    join_phrases,
)
from ropml.views.markdown import escape_markdown
from ropml.views.report.inputs import ReportInputs
from ropml.views.summary import (
    describe_clinical_tests,
    describe_limitations,
    list_metric_lines,
    summarize_reliance,
)


def build_model_card_section(inputs: ReportInputs, alerts: list[str]) -> Section:
    """Return the section. `alerts`, those of the other sections, join the limitations."""
    entries = _list_entries(inputs, alerts)
    markdown = "# Model card\n" + "".join(
        f"\n## {topic}\n\n{escape_markdown(text)}\n" for topic, text in entries.items()
    )
    table = pd.DataFrame(entries.items(), columns=["Topic", "Statement"])
    return Section(
        "model-card",
        "Model card",
        [
            TableBlock("model_card", "The model that grades new photographs.", table),
            TextFile("model_card.md", "The card, to publish with the model.", markdown),
        ],
    )


def _list_entries(inputs: ReportInputs, alerts: list[str]) -> dict[str, str]:
    card, tables, usable = inputs.card, inputs.tables, inputs.usable
    thresholds = [
        f"{threshold:.3g} for {name}"
        for name, threshold in zip(card.classes, card.thresholds, strict=True)
    ]
    outputs = [f"a calibrated probability for each of {join_phrases(card.classes)}"]
    outputs += ["a severity score from 1 to 9"] * card.ordered
    outputs += ["screening and referral decisions"] * ("referral" in tables)
    origin = [SYNTHETIC_NOTICES[card.trained_on]] if card.synthetic else []
    source = "supplied by the user" if card.uses_masks else "segmented by ropml"
    return {
        "Model": f"{format_network(card.network)}, trained from "
        f"{INITIAL_WEIGHTS_LABELS[card.start.kind]} with ropml {__version__}. A study stores it in "
        f"model/classifier.keras. Its training set has the hash {card.training_set[:16]}.",
        "Intended use": "Research on grading infants' retinal photographs from the cameras and "
        "population of its training data. It is not a medical device, and is not for diagnosis or "
        "treatment decisions.",
        "Input": f"{capitalize_first(INPUT_LABELS[card.input])}, at {card.input_size} × "
        f"{card.input_size} pixels. Vessel maps are {source}. Ungradable and out-of-distribution "
        "photographs get no grade by default.",
        "Output": f"{capitalize_first('; '.join(outputs))}. The class thresholds are "
        f"{join_phrases(thresholds)}. Probabilities assume the training data's mix of classes.",
        "Training data": _describe_sample(usable[usable["split"] == "train"], card.trained_on),
        "Evaluation data": (
            f"The same infants, by nested {inputs.fold_count}-fold cross-validation. The figures "
            "are those of the folds' models, and estimate the final model's performance."
            if inputs.is_cross_validated
            else _describe_sample(tables["predictions"], "held-out")
            + " They come from the same cohort, and share no infant with the training data."
        ),
        "Performance": " ".join(
            [
                f"With 95% confidence intervals: {'; '.join(list_metric_lines(tables))}.",
                *describe_baselines(tables),
                *describe_clinical_tests(tables),
            ]
        ),
        "Subgroups": _describe_subgroups(inputs),
        "What it relies on": " ".join(summarize_reliance(card, tables)),
        "Limitations": " ".join([*origin, *alerts, *describe_limitations(card, tables)]),
    }


def _describe_sample(rows: pd.DataFrame, adjective: str) -> str:
    counts = rows["label"].value_counts(sort=False)
    return (
        f"{len(rows)} {adjective} photographs of {rows['patient'].nunique()} infants: "
        f"{', '.join(f'{count} {name}' for name, count in counts.items())}."
    )


def _describe_subgroups(inputs: ReportInputs) -> str:
    if not inputs.subgroup_columns:
        return "No subgroup was evaluated, so nothing is known about its fairness between groups."
    return (
        f"Performance was reported by {join_phrases(inputs.subgroup_columns)}. Nothing is known "
        "about other groups."
    )
