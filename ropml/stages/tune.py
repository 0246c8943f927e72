"""Select the final model by cross-validation, and each outer fold's model by a nested one."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from ropml.study import paths
from ropml.study.model_search import (
    ModelSearch,
    ModelSelection,
    build_trial_tables,
    open_model_search,
)
from ropml.study.protocol import EXPLAINED, REFERENCE, list_model_splits
from ropml.study.tables import to_json_float, write_json, write_tables


def run() -> None:
    *fold_splits, final_split = list_model_splits(pd.read_parquet(paths.USABLE))
    is_nested, rows = bool(fold_splits), []
    # Nested searches draw the same trials, so a fit without folds i and j serves both of them.
    with open_model_search(final_split.training_set, is_adaptive=not is_nested) as search:
        # First, since its pass over the vessel maps also caches what a frozen model needs.
        for split in (fold_splits or [final_split]) if search.has_reference else []:
            reference = search.select(split.held_out, reference=True)
            _write_selection(search, reference, split.tuning_directory / REFERENCE)
        final_selection = search.select(reuse_pairs=is_nested)
        _write_selection(search, final_selection, paths.TUNING)
        for split in fold_splits:
            selection = search.select(split.held_out)
            _write_selection(search, selection, split.tuning_directory)
            trial_index = selection.trials.index(selection.best_trial)
            rows.append({"fold": split.outer_fold, "trial": trial_index, **selection.to_json()})
            if selection.settings != final_selection.settings:
                explained = search.select(split.held_out, candidate=final_selection.settings)
                _write_selection(search, explained, split.tuning_directory / EXPLAINED)
    tables = build_trial_tables(final_selection.trials, final_selection.best_trial)
    if is_nested:
        tables["fold_selection"] = pd.DataFrame(rows)
    write_tables(paths.TUNING, **tables)
    _write_dvc_metrics(final_selection, final_split.training_set["label"])


def _write_selection(search: ModelSearch, selection: ModelSelection, directory: Path) -> None:
    """Write the recipe, and the out-of-fold logits of the rows that it trains on."""
    write_json(directory / "best.json", selection.to_json())
    is_held_out = np.isin(search.folds, selection.held_out)
    np.save(directory / "out-of-fold.npy", selection.logits[~is_held_out])


def _write_dvc_metrics(selection: ModelSelection, labels: pd.Series) -> None:
    probabilities = softmax(selection.logits, axis=1)
    aucs = {
        name: to_json_float(roc_auc_score(labels == name, probabilities[:, index]))
        for index, name in enumerate(labels.cat.categories)
    }
    write_json(
        paths.TUNING / "metrics.json",
        {"cv_loss": to_json_float(selection.best_trial.values[0]), "cv_auc": aucs},
    )
