"""The evaluated images that a study's report shows as cases."""

from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ropml.cohort import read_imported
from ropml.images import read_photo
from ropml.inference.case_explanation import CaseExplanation, explain_case
from ropml.inference.cases import CaseResult, Classification, build_concept_results
from ropml.inference.measurement import Measurement
from ropml.inference.predictor import Predictor
from ropml.inference.second_opinion import SecondOpinionModel
from ropml.inference.vessel_maps import VesselMap
from ropml.parallel import map_in_threads
from ropml.study import paths
from ropml.study.datasets import read_map
from ropml.study.feature_table import select_measures
from ropml.study.protocol import EvaluationSplit, list_evaluation_splits
from ropml.study.tables import read_tables


class ExampleCase(NamedTuple):
    image_id: str
    label: str
    result: CaseResult
    explanation: CaseExplanation | None


def load_example_cases() -> list[ExampleCase]:
    """Return the images in cases.npz, from the results of the study in the working directory.

    Each is explained through the models that were not trained on it.
    """
    cohort = read_imported(paths.SOURCE)
    splits = list_evaluation_splits(pd.read_parquet(paths.USABLE))
    splits_by_id = {image_id: split for split in splits for image_id in split.evaluated_set["id"]}

    @cache
    def load_models(split: EvaluationSplit) -> tuple[Predictor, SecondOpinionModel]:
        predictor = Predictor(
            Path(),
            uses_masks=bool(cohort.masks),
            classifier_path=split.classifier_path,
            concepts_directory=split.concepts_directory,
            is_lazy=True,  # cases.npz has the sensitivity maps, so their network is never needed
        )
        return predictor, SecondOpinionModel(Path(), split.opinion_directory)

    predictions = read_tables(paths.EVALUATION)["predictions"]
    rows = predictions.merge(pd.read_parquet(paths.SEGMENTATION), on="id").set_index("id")
    features = select_measures(predictions["id"], pd.read_parquet(paths.FEATURES))
    arguments: list[tuple[Predictor, CaseResult]] = []
    with np.load(paths.ATTRIBUTION / "cases.npz") as cases:
        image_ids = cases["ids"]
        for image_id, sensitivity_maps in zip(image_ids, cases["maps"], strict=True):
            predictor, opinion_model = load_models(splits_by_id[image_id])
            card, concept_metadata = predictor.card, predictor.concept_metadata
            row, values = dict(rows.loc[image_id]), features.loc[image_id].dropna().to_dict()
            photo = read_photo(cohort.get_photo_path(image_id))
            vessel_map = VesselMap.from_row(read_map(image_id), row)
            result = CaseResult(
                photo,
                vessel_map.find_frame(photo),
                vessel_map,
                Measurement(features=values),
                Classification.from_row(row, card.classes),
                build_concept_results(values, sensitivity_maps, concept_metadata),
                opinion_model.predict_opinion(values, row["patient"]),
            )
            arguments.append((predictor, result))
    explanations = map_in_threads(lambda pair: explain_case(*pair), arguments, "Explaining")
    return [
        ExampleCase(image_id, str(rows.loc[image_id, "label"]), result, explanation)
        for image_id, (_, result), explanation in zip(
            image_ids, arguments, explanations, strict=True
        )
    ]
