"""Looking up vessel features by image."""

import pandas as pd

from ropml.measures import CATALOGUE, STUDY_CATALOGUE


def select_features(image_ids: pd.Series, features: pd.DataFrame) -> pd.DataFrame:
    """Return the 143 features of `image_ids`, in that order, from a table with an `id` column."""
    return features.set_index("id").loc[image_ids, list(CATALOGUE)]


def select_measures(image_ids: pd.Series, features: pd.DataFrame) -> pd.DataFrame:
    """As `select_features`, with the major-vessel measures. They are NaN in an older table."""
    return features.set_index("id").loc[image_ids].reindex(columns=list(STUDY_CATALOGUE))
