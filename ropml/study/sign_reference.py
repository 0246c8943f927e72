"""The training set's major-vessel measures, with which a case's page compares its photograph."""

import re
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from ropml.cohort.grades import NORMAL_CLASS
from ropml.intervention import MeasureRange
from ropml.measures.catalogue import MAJOR_CATALOGUE

PERCENTILES = np.arange(101)
MIN_IMAGE_COUNT = 2


class MeasureReference(BaseModel):
    """One measure's distribution.

    Attributes:
        percentiles: Its values at `PERCENTILES` in the reference images.
        image_count: The number of reference images in which it is defined.
        training_range: Its range and standard deviation in the training images of all classes.
    """

    percentiles: list[float]
    image_count: int
    training_range: MeasureRange

    @property
    def median(self) -> float:
        return self.percentiles[50]

    def compute_percentile(self, value: float) -> float:
        """Return 0 for a `value` below every reference image's, and 100 for one above."""
        return float(np.interp(value, self.percentiles, PERCENTILES))


class SignReference(BaseModel):
    """The `signs` entry of concepts.json.

    Attributes:
        class_name: The class of the reference images: the mildest, or among unordered classes the
            one named as normal. None if there is no such class, and all training images are used.
        measures: By name. One that is undefined or constant in the training set is omitted.
    """

    class_name: str | None
    measures: dict[str, MeasureReference]

    @classmethod
    def from_training_set(cls, features: pd.DataFrame, labels: pd.Series) -> Self:
        """Summarize `features`, whose rows correspond to the categorical `labels`."""
        candidates = (
            name
            for name in labels.cat.categories
            if labels.cat.ordered or re.fullmatch(NORMAL_CLASS, name, re.IGNORECASE)
        )
        class_name = next(candidates, None)
        reference_rows = features if class_name is None else features[labels.array == class_name]
        measures = {}
        for name in (name for name in MAJOR_CATALOGUE if not name.endswith("_dd")):
            if (values := reference_rows[name].dropna()).nunique() >= MIN_IMAGE_COUNT:
                measures[name] = MeasureReference(
                    percentiles=np.percentile(values, PERCENTILES).tolist(),
                    image_count=len(values),
                    training_range=MeasureRange.from_values(features[name].dropna().to_numpy()),
                )
        return cls(class_name=class_name, measures=measures)


def read_sign_reference(concept_metadata: Mapping[str, Any]) -> SignReference | None:
    """Parse the reference in the content of concepts.json. An earlier study has none."""
    signs = concept_metadata.get("signs")
    return SignReference.model_validate(signs) if signs else None
