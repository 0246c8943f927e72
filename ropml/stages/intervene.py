"""Edit a sample of the evaluated photographs, and measure how the classifier responds."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from ropml.checks.significance import get_headline_classes
from ropml.classifier import saved
from ropml.inference.edited_responses import (
    MEASURES,
    ModelPipeline,
    PhotoLoader,
    collect_responses,
    select_photos,
)
from ropml.inference.study_pipeline import create_photo_loader, load_study_pipeline
from ropml.intervention import Intervention, MeasureRange, analyze_responses
from ropml.intervention.design import SIGN_MEASURES, SIGNS
from ropml.intervention.nuisances import measure_nuisances
from ropml.measures.major_vessels import NO_MAJOR_VESSELS
from ropml.parallel import map_in_threads
from ropml.runtime.workers import Workers, open_workers
from ropml.stages.attribute import AttributeSettings
from ropml.study import paths
from ropml.study.feature_table import select_measures
from ropml.study.protocol import (
    EvaluationSplit,
    is_cross_validated,
    list_evaluation_splits,
    select_evaluated_rows,
)
from ropml.study.settings import read_section
from ropml.study.tables import to_json_float, write_json, write_tables

MIN_NUISANCE_SAMPLE = 30  # photographs that set the nuisances' ranges


def run() -> None:
    settings = read_section("attribute", AttributeSettings)
    card, usable = saved.read_model_card(paths.CLASSIFIER), pd.read_parquet(paths.USABLE)
    measures = select_measures(usable["id"], pd.read_parquet(paths.FEATURES))
    cohort = usable[["id", "patient", "label"]].assign(
        **{sign: measures[name].to_numpy() for sign, name in SIGN_MEASURES.items()}
    )
    photos = (
        cohort.loc[select_evaluated_rows(usable).index].reset_index(drop=True).rename_axis("photo")
    )
    photos = photos.reset_index().reindex(columns=["photo", "id", "patient", "label", *MEASURES])
    photos["problem"] = np.where(photos[SIGNS].isna().any(axis=1), NO_MAJOR_VESSELS, "")
    order = select_photos(photos, settings.seed)
    if is_cross_validated(usable):  # every patient once, before the classes are balanced further
        repeat_counts = photos.iloc[order].groupby("patient").cumcount()
        order = repeat_counts.sort_values(kind="stable").index.tolist()
    splits = list_evaluation_splits(usable)
    pipeline = load_study_pipeline(splits[0].find_explained_path())
    load_photo = create_photo_loader(photos["id"])
    if pipeline.sees_photo:  # a classifier of the user's masks never sees the photograph
        sample = order[: max(settings.detailed_photographs, MIN_NUISANCE_SAMPLE)]
        rows = map_in_threads(
            lambda index: measure_nuisances(load_photo(index).retina_photo),
            sample,
            "Measuring",
        )
        photos.update(pd.DataFrame(rows, sample))
    ranges = {
        name: MeasureRange.from_values((cohort if name in SIGNS else photos)[name])
        for name in MEASURES
    }
    with open_workers() as workers:
        photos, edits, outputs = _collect_split_responses(
            pipeline, load_photo, splits, photos, order, ranges, settings, workers
        )
    logits = np.reshape(outputs, (-1, len(card.classes))).astype(float)
    result = analyze_responses(photos, edits, logits, ranges, card.classes)
    write_tables(paths.INTERVENTION, **result.to_tables())
    _write_dvc_metrics(result, get_headline_classes(card))


def _collect_split_responses(
    pipeline: ModelPipeline,
    load_photo: PhotoLoader,
    splits: list[EvaluationSplit],
    photos: pd.DataFrame,
    order: list[int],
    ranges: Mapping[str, MeasureRange],
    settings: AttributeSettings,
    workers: Workers,
) -> tuple[pd.DataFrame, pd.DataFrame, list[np.ndarray]]:
    """Like `collect_responses`, with each photograph's edits scored by its own split's model.

    `pipeline` is the first split's. The others differ from it only in the classifier's weights.
    """
    photo_tables, edit_tables, outputs = [], [], []
    for split in splits:
        if split is not splits[0]:
            classifier = saved.load_classifier(split.find_explained_path())
            pipeline = replace(pipeline, predict=classifier.predict_logits)
        is_evaluated = photos["id"].isin(split.evaluated_set["id"]).to_numpy()
        indices = [index for index in order[: settings.edited_photographs] if is_evaluated[index]]
        detailed_count = int(is_evaluated[order[: settings.detailed_photographs]].sum())
        split_photos, edits, split_outputs = collect_responses(
            pipeline, load_photo, photos, indices, ranges, detailed_count, settings.seed, workers
        )
        photo_tables.append(split_photos[is_evaluated])
        edit_tables.append(edits)
        outputs += split_outputs
    return pd.concat(photo_tables).sort_index(), pd.concat(edit_tables, ignore_index=True), outputs


def _write_dvc_metrics(result: Intervention, classes: list[str]) -> None:
    """Write the signs' effects on `classes`, and the fractions of their separation."""
    effects, separation = (
        table[table["label"].isin(classes)] for table in (result.effects, result.separation)
    )
    metrics = {
        "intervention": {
            f"{row.label}/{row.concept}": to_json_float(row.effect) for row in effects.itertuples()
        },
        "separation": {
            f"{row.label}/{row.quantity}": to_json_float(row.fraction)
            for row in separation.itertuples()
        },
    }
    write_json(paths.INTERVENTION / "metrics.json", metrics)
