"""Assign each patient to the test set, if the protocol has one, or to a fold."""

import pandas as pd

from ropml.cohort import SplitSettings, read_imported, split_cohort
from ropml.study import paths
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.study.settings import read_section


def run() -> None:
    imported = read_imported(paths.SOURCE)
    protocol = read_section("evaluate", ClassifierEvaluateSettings).protocol
    cohort = split_cohort(imported, read_section("cohort", SplitSettings), protocol)
    # Later stages read the classes and their order from this categorical dtype.
    cohort["label"] = pd.Categorical(cohort["label"], imported.classes, imported.ordered)
    cohort.to_parquet(paths.COHORT, index=False)
