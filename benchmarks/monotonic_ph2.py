"""Table 1 of Silva et al. on PH2: python benchmarks/monotonic_ph2.py PH2_dataset.txt [REPEATS]"""

import sys
from dataclasses import replace

from sklearn.base import clone

from ropml.monotonic.comparison import (
    NEW_PROJECT_SETTINGS,
    ComparisonSettings,
    build_classification_tasks,
    compare_models,
)
from ropml.stages.tabular.public_tables import PH2_SETTINGS
from ropml.stages.tabular.settings import TableSettings
from ropml.stages.tabular.table import build_problem, read_table
from ropml.study.comparison_summary import summarize_comparison


def main(file: str, repeats: str = "5") -> None:
    source = TableSettings(file=file, **PH2_SETTINGS)
    base, dataset = build_problem(read_table(source), source)
    settings = ComparisonSettings(repeats=int(repeats), seed=1000, **NEW_PROJECT_SETTINGS)
    for task, (y, order) in list(build_classification_tasks(dataset.y, source.classes).items())[:2]:
        comparison = compare_models(
            clone(base).set_params(ordered=order), replace(dataset, y=y), settings
        )
        table = summarize_comparison(
            {name: frame.assign(question=task) for name, frame in vars(comparison).items()}
        )
        fraction_columns = table.select_dtypes(float).columns.drop("compactness")
        table[fraction_columns] *= 100
        print(table.set_index(["question", "model"]).round(2).to_string(), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
