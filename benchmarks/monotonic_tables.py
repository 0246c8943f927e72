"""The monotonic network against baselines: python benchmarks/monotonic_tables.py DIRECTORY

DIRECTORY holds PH2_dataset.txt, pima-indians-diabetes.csv and Weka's cleveland.arff. The network's
settings were chosen without the last two tables, and without the folds of `SEEDS`.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score

from ropml import MonotonicClassifier
from ropml.monotonic.baselines import run_logistic_baseline
from ropml.monotonic.comparison import NEW_PROJECT_SETTINGS
from ropml.monotonic.search import fit_clones
from ropml.stages.tabular.imputation import ImputedRows
from ropml.stages.tabular.public_tables import PH2_SETTINGS
from ropml.stages.tabular.settings import TableSettings
from ropml.stages.tabular.table import build_problem, read_table

SEEDS = range(1000, 1005)
FOLD_COUNT = 10
BOOSTING_SETTINGS = {"max_depth": 3, "learning_rate": 0.05}
PIMA_DIRECTIONS = {
    "pregnancies": 1,
    "glucose": 1,
    "blood pressure": 0,
    "skinfold": 0,
    "insulin": 0,
    "body mass index": 1,
    "pedigree": 1,
    "age": 0,
}
CLEVELAND_DIRECTIONS = {
    "age": 1,
    "male": 1,
    "chest pain type": 0,
    "blood pressure": 1,
    "cholesterol": 1,
    "high blood sugar": 0,
    "resting ECG": 0,
    "maximum heart rate": -1,
    "exercise angina": 1,
    "ST depression": 1,
    "ST slope": 0,
    "affected vessels": 1,
    "thallium defect": 1,
}


def load_tasks(directory: Path) -> Iterator[tuple[str, pd.DataFrame, pd.Series, dict[str, int]]]:
    """Yield each task's name, features, binary target and monotonic constraints."""
    settings = TableSettings(file=str(directory / "PH2_dataset.txt"), **PH2_SETTINGS)
    estimator, ph2 = build_problem(read_table(settings), settings)
    directions = estimator.get_params()["monotonic_cst"]
    yield "PH2, common nevi", ph2.X, pd.Series(ph2.y != "common nevus"), directions
    yield "PH2, melanoma", ph2.X, pd.Series(ph2.y == "melanoma"), directions

    pima = pd.read_csv(directory / "pima-indians-diabetes.csv", names=[*PIMA_DIRECTIONS, "target"])
    measurements = pima.columns[1:6]  # 0 means missing
    pima[measurements] = pima[measurements].replace(0, np.nan)
    yield "Pima diabetes", pima.drop(columns="target"), pima["target"] > 0, PIMA_DIRECTIONS

    lines = (directory / "cleveland.arff").read_text().partition("@data")[2].split()
    heart = pd.DataFrame([line.replace("?", "nan").split(",") for line in lines]).astype(float)
    features = heart.iloc[:, :-1].set_axis(list(CLEVELAND_DIRECTIONS), axis=1)
    yield "Cleveland heart disease", features, heart.iloc[:, -1] > 0, CLEVELAND_DIRECTIONS


def cross_validate(dataset: ImputedRows, directions: dict[str, int], seed: int) -> pd.Series:
    """Return each model's ROC AUC in percent, averaged over the folds of `seed`."""
    train_sets, test_sets = zip(*dataset.split(FOLD_COUNT, seed), strict=True)
    base = MonotonicClassifier(directions, random_state=seed)
    networks = fit_clones(
        base,
        [{}, NEW_PROJECT_SETTINGS] * FOLD_COUNT,
        [train for train in train_sets for _ in range(2)],
    )
    aucs = []
    for train, test, single, ensemble in zip(
        train_sets, test_sets, networks[::2], networks[1::2], strict=True
    ):
        boosting = HistGradientBoostingClassifier(monotonic_cst=directions, **BOOSTING_SETTINGS)
        logistic = run_logistic_baseline(single.cases_, test.X.to_numpy(float))
        probabilities = {
            "ensemble": ensemble.predict_proba(test.X),
            "single network": single.predict_proba(test.X),
            "logistic regression": logistic.probabilities,
            "monotonic gradient boosting": boosting.fit(train.X, train.y).predict_proba(test.X),
        }
        aucs.append(
            {name: roc_auc_score(test.y, p[:, 1].round(12)) for name, p in probabilities.items()}
        )
    return 100 * pd.DataFrame(aucs).mean()


def main(directory: str) -> None:
    for name, features, target, directions in load_tasks(Path(directory)):
        dataset = ImputedRows(features, target.to_numpy(int), None, observed=features)
        aucs = pd.DataFrame([cross_validate(dataset, directions, seed) for seed in SEEDS])
        summary = aucs.agg(["mean", "std"]).T
        summary["repeats behind the ensemble"] = aucs.lt(aucs["ensemble"], axis=0).sum()
        print(name, summary.round(2).to_string(), sep="\n", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
