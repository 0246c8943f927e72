"""Rank the features by their importance for classifying the training set."""

from functools import partial

import pandas as pd
from pydantic import Field

from ropml.parallel import choose_process_count
from ropml.runtime.workers import Workers
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.concepts import ConceptSettings
from ropml.study.feature_table import select_features
from ropml.study.protocol import get_final_split, list_model_splits
from ropml.study.settings import read_section
from ropml.study.tables import write_tables

FORESTS_PER_PROCESS = 25  # starting a process costs about as much as fitting this many


class RankSettings(Settings):
    forests: int = Field(
        100, ge=1, description="Random forests, each on a bootstrap sample of patients."
    )
    seed: int = Field(0, ge=0, description="Seeds the bootstrap and the forests.")


def run() -> None:
    from ropml.measures.ranking import rank_features

    settings = read_section("rank", RankSettings)
    usable, features = pd.read_parquet(paths.USABLE), pd.read_parquet(paths.FEATURES)
    # Processes, since fitting a small tree mostly holds the GIL.
    process_count = choose_process_count(settings.forests, FORESTS_PER_PROCESS)
    # An outer fold needs its own ranking only if that selects its concepts.
    selects_concepts = read_section("concepts", ConceptSettings).names == "ranking"
    for split in list_model_splits(usable) if selects_concepts else [get_final_split(usable)]:
        rows = split.training_set
        ranking = rank_features(
            select_features(rows["id"], features),
            rows["label"],
            rows["patient"],
            settings.forests,
            settings.seed,
            partial(Workers().starmap, n_jobs=process_count),
        )
        write_tables(split.select_directory(paths.RANKING), ranking=ranking)
