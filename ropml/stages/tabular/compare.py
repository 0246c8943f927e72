"""The compare stage: nested cross-validation of each task, then a tuned fit on all rows."""

from dataclasses import replace

import pandas as pd
from sklearn.base import clone

from ropml.monotonic.comparison import (
    ComparisonSettings,
    build_classification_tasks,
    compare_models,
)
from ropml.monotonic.search import fit_clones, get_best_hyperparameters, search_hyperparameters
from ropml.runtime.process import import_keras
from ropml.stages.tabular import paths
from ropml.stages.tabular.settings import TableSettings
from ropml.stages.tabular.table import build_problem
from ropml.study.comparison_summary import summarize_comparison
from ropml.study.settings import read_section
from ropml.study.tables import to_json_float, write_json, write_tables
from ropml.tracking.study_runs import sanitize_metric_name


def run() -> None:
    settings = read_section("compare", ComparisonSettings)
    estimator, dataset = build_problem(
        pd.read_parquet(paths.TABLE), read_section("table", TableSettings)
    )
    estimator.set_params(
        random_state=settings.seed, ensemble_size=settings.ensemble_size, penalty=settings.penalty
    )
    dataset.split(settings.folds, settings.seed)  # reports a rare class before any merging
    import_keras()
    task_results = {
        task: vars(
            compare_models(
                clone(estimator).set_params(ordered=class_order), replace(dataset, y=y), settings
            )
        )
        for task, (y, class_order) in build_classification_tasks(
            dataset.y, estimator.get_params()["ordered"]
        ).items()
    }
    tables = {
        name: pd.concat(
            [result[name].assign(question=task) for task, result in task_results.items()]
        )
        for name in next(iter(task_results.values()))
    }
    tables["cases"]["imputed"] = tables["cases"]["row"].map(_list_missing(dataset.observed))
    (trials,) = search_hyperparameters(estimator, [dataset], settings.search, settings.seed)
    # Without patients each row is its own group, so that it is never its own similar case.
    grouped_dataset = (
        dataset
        if dataset.groups is not None
        else replace(dataset, groups=dataset.X.index.to_numpy())
    )
    fit_clones(estimator, [get_best_hyperparameters(trials)], [grouped_dataset])[0].save(
        paths.MODEL
    )
    write_tables(paths.RESULTS, **tables, trials=trials)
    write_json(paths.METRICS, _flatten_metrics(summarize_comparison(tables)))


def _list_missing(features: pd.DataFrame) -> pd.Series:
    """Return the names of each row's missing features, separated by semicolons."""
    return features.isna().apply(lambda is_missing: "; ".join(features.columns[is_missing]), axis=1)


def _flatten_metrics(table: pd.DataFrame) -> dict[str, float | None]:
    metrics: dict[str, float] = {}
    for row in table.to_dict("records"):
        prefix = f"{sanitize_metric_name(row['question'])}/{row['model']}"
        metrics |= {f"{prefix}/{name}": row[name] for name in ("roc", "pr", "pooled_roc")}
        if row["kind"]:
            scores = ("correctness", "completeness", "compactness", "empty")
            metrics |= {f"{prefix}/{row['kind']}/{name}": row[name] for name in scores}
    return {name: to_json_float(value) for name, value in metrics.items()}
