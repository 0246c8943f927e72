"""The section on the hyperparameter search."""

import pandas as pd

from ropml.classifier.settings import Hyperparameters
from ropml.views.blocks import Block, Details, FigureBlock, Section, TableBlock
from ropml.views.classifier import plot_tuning
from ropml.views.formatting import format_name, format_network
from ropml.views.report.inputs import ReportInputs

FORMATS = {"Loss": ".3f", "Learning rate": ".1e", "Head penalty": ".4g", "Label smoothing": ".3f"}


def build_tuning_section(inputs: ReportInputs) -> Section:
    names = inputs.hyperparameter_names
    unused_columns = [name for name in Hyperparameters.model_fields if name not in names]
    unused_columns += [] if inputs.classifier_settings.fine_tune else ["epochs"]
    trials = inputs.tables["trials"].drop(columns=unused_columns, errors="ignore")
    best = trials[trials["state"] == "best"].iloc[0]
    blocks: list[Block] = [
        FigureBlock(
            "tuning",
            "Optuna's trials, by cross-validation within the training set. Hyperparameters were "
            "selected on these losses, so they are optimistic. With a dozen trials or fewer, the "
            "importances can rank the wrong value first: check them against the lower row.",
            plot_tuning(inputs.tables, names),
        ),
        _build_table("tuning_trials", "Each trial's hyperparameters and held-out loss.", trials),
    ]
    if "fold_selection" in inputs.tables:
        caption = "What each outer fold chose, from the other folds alone."
        selections = inputs.tables["fold_selection"].drop(columns=unused_columns)
        blocks.append(_build_table("fold_choices", caption, selections))
    finding = (
        f"The model that grades new photographs has the settings of trial {best['trial']}, the "
        f"best of {len(trials)}, with a held-out loss of {best['loss']:.3f}."
    )
    return Section("tuning", "Tuning", [finding, Details("The trials", blocks)])


def _build_table(name: str, caption: str, rows: pd.DataFrame) -> TableBlock:
    if "network" in rows:
        rows = rows.assign(network=rows["network"].map(format_network))
    return TableBlock(name, caption, rows.rename(columns=format_name), FORMATS)
