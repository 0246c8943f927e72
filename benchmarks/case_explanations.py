"""The cost and the minimality of a case page's smallest edit, on a study's test photographs.

Usage: python benchmarks/case_explanations.py STUDY [PHOTOGRAPHS_PER_CLASS]
"""

import sys
import time
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from ropml.cohort import read_imported
from ropml.inference import case_explanation
from ropml.inference.edit_search import SHAM
from ropml.inference.predictor import Predictor
from ropml.inference.user_masks import read_photo_and_mask
from ropml.study import paths

SCAN_FRACTIONS = (0.4, 0.8)  # of the reported edit's size, tried in each single-sign direction


class CountingPredictor(Predictor):
    """Counts the classifier's forward passes."""

    pass_count = 0

    def predict_probabilities(self, resized_maps: np.ndarray) -> np.ndarray:
        self.pass_count += len(resized_maps)
        return super().predict_probabilities(resized_maps)


def assess_case(predictor: CountingPredictor, photo: np.ndarray, mask: np.ndarray | None) -> dict:
    """Explain one photograph, then look for a smaller edit that also changes its class."""
    start_time = time.process_time()
    result = predictor.predict_case(photo, mask)
    prediction_time, predictor.pass_count = time.process_time(), 0
    explanation = case_explanation.explain_case(predictor, result)
    time_ratio = (time.process_time() - prediction_time) / (prediction_time - start_time)
    if not (explanation and (edits := explanation.edits)):
        return {"outcome": "not edited"}
    row = {"time_ratio": time_ratio, "passes": predictor.pass_count, **edits.contributions}
    apply_edit = case_explanation.create_edit_function(predictor, result, result.frame)

    def predict_logits(factors: tuple[float, float]) -> np.ndarray:
        return np.log(predictor.classify_map(apply_edit(factors)))

    sham_logits = predict_logits(SHAM)
    row["sham_shift"] = sham_logits[-1] - sham_logits[0] - edits.score  # for ordered classes
    if not edits.smallest_edit or edits.smallest_edit.factors == SHAM:
        return row | {"outcome": "borderline" if edits.smallest_edit else "no edit"}
    names = list(case_explanation.FACTOR_RANGES)
    space = case_explanation._define_edit_space(
        [explanation.reference.measures[name] for name in names],
        np.array([result.measurement.features[name] for name in names]),
    )
    size = np.abs((np.array(edits.smallest_edit.factors) - 1) / space.factor_steps).max()
    has_smaller = any(
        predict_logits(space.get_factors(direction, fraction * size)).argmax()
        != sham_logits.argmax()
        for direction, fraction in product([*np.eye(2), *-np.eye(2)], SCAN_FRACTIONS)
    )
    return row | {"size": size, "outcome": "smaller edit exists" if has_smaller else "smallest"}


def main(study: Path, count_per_class: int) -> None:
    cohort = read_imported(study / paths.SOURCE)
    predictor = CountingPredictor(study, uses_masks=bool(cohort.masks))
    test_set = pd.read_parquet(study / paths.USABLE).query("split == 'test'").sort_values("id")
    sample = test_set.groupby("label", observed=True).head(count_per_class)
    rows = [assess_case(predictor, *read_photo_and_mask(cohort, id)) for id in sample["id"]]
    table = pd.DataFrame(rows, sample["label"])
    print(table.round(2).to_string(), end="\n\n")
    print(table.pop("outcome").value_counts(), end="\n\n")
    print(table.describe().loc[["min", "50%", "max"]].round(2).to_string(), end="\n\n")
    print(table.groupby("label", observed=True).median().round(2).to_string())


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 6)
