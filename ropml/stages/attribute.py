"""Fit concept vectors in the classifier's layers, and score each concept's influence."""

from collections.abc import Mapping
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, cast

import numpy as np
import pandas as pd
from pydantic import Field

from ropml.checks.fixed_marks import compute_fixed_mark_score
from ropml.classifier import saved
from ropml.classifier.inputs import iterate_batches, to_network_batch
from ropml.classifier.lazy_array import LazyArray
from ropml.classifier.registry import select_probe_layers
from ropml.errors import InputError
from ropml.inference.sensitivity_maps import write_gradient_graph
from ropml.measures import STUDY_CATALOGUE
from ropml.onnx_conversion import call_with_tensorflow
from ropml.runtime.process import import_keras
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.concepts import (
    build_concept_table,
    get_clinical_signs,
    get_magnitude_signs,
    select_concept_names,
)
from ropml.study.datasets import open_inputs, read_inputs
from ropml.study.feature_table import select_measures
from ropml.study.protocol import EvaluationSplit, list_evaluation_splits, list_model_splits
from ropml.study.settings import read_section
from ropml.study.sign_reference import SignReference
from ropml.study.tables import read_tables, to_json_float, write_json, write_tables

if TYPE_CHECKING:
    import keras

    from ropml.attribution import Attribution, ConceptVectors

MAX_ERROR_EXAMPLES = 3


class AttributeSettings(Settings):
    layers: tuple[str, ...] | None = Field(
        None,
        min_length=1,
        description="The probed layers, in order; `null` selects five, as Graziani et al. do.",
    )
    inner_layer: str | None = Field(
        None,
        description="The layer for Br and per-image sensitivities; `null` is the penultimate one.",
    )
    poolings: tuple[Literal["avg", "max", "none"], ...] = Field(
        ("avg", "max"), min_length=1, description="`avg`, `max`, `none`. Summaries use the first."
    )
    ridge: float | None = Field(
        None, ge=0, description="The penalty λ; 0 is least squares, `null` cross-validates it."
    )
    randomised: bool = Field(True, description="Also score the network with shuffled weights.")
    edited_photographs: int = Field(
        60, ge=3, description="Evaluated photographs whose vessels are edited, at 7 passes each."
    )
    detailed_photographs: int = Field(
        24, ge=0, description="How many of those also get every dose and nuisance: 14 more passes."
    )
    seed: int = Field(
        0, ge=0, description="Seeds the permutation tests, the weight shuffle and the edits."
    )


def run() -> None:
    settings = read_section("attribute", AttributeSettings)
    import_keras()
    card, model = saved.read_model_card(paths.CLASSIFIER), saved.load(paths.CLASSIFIER)
    layers = list(settings.layers or select_probe_layers(card.network, model))
    inner_layer, pooling = settings.inner_layer or layers[-2:][0], settings.poolings[0]
    if inner_layer not in layers:
        raise InputError(
            f"params.yaml: attribute.inner_layer must be one of {', '.join(layers)}, "
            f"received {inner_layer!r}."
        )
    usable = pd.read_parquet(paths.USABLE)
    splits = list_model_splits(usable)
    models = {split: saved.load(split.find_explained_path()) for split in splits[:-1]}
    models[splits[-1]] = model
    concepts, is_scored = _select_concepts(usable)
    inputs = open_inputs(card.input_spec, usable["id"])
    fixed_mark_score = compute_fixed_mark_score(
        map(card.input_spec.select_image_channels, iterate_batches(inputs)),
        usable["label"].cat.codes.to_numpy(int),
    )
    all_images = _add_channel_axis(inputs)
    result, vectors = _attribute_splits(models, all_images, concepts, is_scored, layers, settings)
    sensitivities = result.sensitivities.rename(columns={"row": "id"})
    sensitivities["id"] = usable["id"].to_numpy()[sensitivities["id"]]
    scores = result.scores.merge(result.r2[["layer", "pooling", "concept", "r2"]])
    primary_scores = scores[scores["pooling"] == pooling]
    # The effect is exact in the last layer. Br is undefined there, so it uses `inner_layer`.
    headline_scores, inner_scores = (
        primary_scores[primary_scores["layer"] == layer] for layer in (layers[-1], inner_layer)
    )
    write_tables(
        paths.ATTRIBUTION,
        r2=result.r2,
        scores=result.scores,
        headline=headline_scores.assign(
            sign=headline_scores["concept"].map(get_magnitude_signs(concepts.columns))
        ),
        inner=inner_scores,
        sensitivities=sensitivities,
        sweep=result.sweep,
        cosines=result.cosines,
        remainder=result.remainder,
        leakage=pd.DataFrame({"score": ["fixed_mark"], "value": [fixed_mark_score]}),
    )
    _write_dvc_metrics(
        inner_scores, headline_scores, card.classes[-1:] if card.ordered else card.classes
    )
    example_ids = _select_example_ids(card.classes, splits)
    maps: dict[str, np.ndarray] = {}
    metadata = {
        "format": 1,
        "layer": inner_layer,
        "pooling": pooling,
        "classes": card.classes,
        "encoded": inner_scores.groupby("concept", sort=False)["encoded"].all().to_dict(),
    }
    for split in splits:
        _save_concepts(split, vectors[split.outer_fold], concepts, metadata)
        if image_ids := [i for i in example_ids if i in split.evaluated_set["id"].to_numpy()]:
            images = to_network_batch(read_inputs(card.input_spec, image_ids))
            split_maps = vectors[split.outer_fold].maps(models[split], images, inner_layer, pooling)
            maps |= zip(image_ids, split_maps, strict=True)
    call_with_tensorflow(write_gradient_graph, paths.CLASSIFIER, paths.CONCEPTS, inner_layer)
    np.savez(paths.ATTRIBUTION / "cases.npz", ids=example_ids, maps=[maps[i] for i in example_ids])


def _add_channel_axis(inputs: LazyArray) -> LazyArray:
    """Return `to_network_batch(inputs)`, with its rows still read on demand."""
    if len(inputs.shape) == 4:
        return inputs
    return LazyArray(lambda key: np.stack([inputs[key]] * 3, axis=-1), len(inputs))


def _select_concepts(usable: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Return every evaluated split's concepts, and which of them each image's own split selected.

    The second table is None if all splits agree. Otherwise a concept was ranked on the labels of
    some folds, and its effect on those would be biased by that selection.
    """
    splits = list_evaluation_splits(usable)
    selections = {split: select_concept_names(split) for split in splits}
    concepts = build_concept_table(usable, dict.fromkeys(chain(*selections.values())))
    if all(len(names) == concepts.shape[1] for names in selections.values()):
        return concepts, None
    is_scored = pd.DataFrame(False, concepts.index, concepts.columns)
    for split, names in selections.items():
        is_scored.loc[split.is_evaluated, names] = True
    return concepts, is_scored


def _attribute_splits(
    models: Mapping[EvaluationSplit, "keras.Model"],
    images: LazyArray,
    concepts: pd.DataFrame,
    is_scored: pd.DataFrame | None,
    layers: list[str],
    settings: AttributeSettings,
) -> tuple["Attribution", dict[int | None, "ConceptVectors"]]:
    """Return the scores, and each model's vectors by outer fold. The final model is the last."""
    from ropml.attribution import attribute
    from ropml.attribution.out_of_fold import attribute_out_of_fold

    *fold_splits, final_split = models
    usable = final_split.usable
    classes, ordered = list(usable["label"].cat.categories), usable["label"].cat.ordered
    is_fitted_class = usable["label"].isin([classes[0], classes[-1]] if ordered else classes)
    options: dict[str, Any] = {
        "labels": usable["label"].cat.codes.to_numpy(int),
        "groups": usable["patient"].to_numpy(),
        "pooling": settings.poolings,
        "fit": ~final_split.is_evaluated & is_fitted_class.to_numpy(),
        "classes": classes,
        "families": get_clinical_signs(concepts.columns),
        "ridge": settings.ridge,
        "randomised": settings.randomised,
        "seed": settings.seed,
    }
    arguments = (models[final_split], images, concepts, layers)
    if not fold_splits:
        result = attribute(*arguments, test=final_split.is_evaluated, **options)
        return result, {None: result.vectors}
    result, fold_vectors = attribute_out_of_fold(
        {cast(int, split.outer_fold): models[split] for split in fold_splits},
        *arguments,
        folds=usable["fold"].to_numpy(),
        is_scored=is_scored,
        reuses_activations=_can_reuse_activations(list(models.values()), layers),
        **options,
    )
    return result, dict([*fold_vectors.items(), (None, result.vectors)])


def _can_reuse_activations(models: list["keras.Model"], layer_names: list[str]) -> bool:
    """Whether `models` differ only in their last layer, and `layer_names` excludes it."""

    def list_feature_weights(model: "keras.Model") -> list[np.ndarray]:
        return [weight for layer in model.layers[:-1] for weight in layer.get_weights()]

    expected = list_feature_weights(models[0])
    return models[0].layers[-1].name not in layer_names and all(
        all(map(np.array_equal, list_feature_weights(model), expected)) for model in models[1:]
    )


def _save_concepts(
    split: EvaluationSplit,
    vectors: "ConceptVectors",
    concepts: pd.DataFrame,
    metadata: dict[str, Any],
) -> None:
    """Write the vectors, and the distributions in the training set that a case is compared with."""
    vectors.save(split.concepts_directory / "vectors.npz")
    training_set = split.training_set
    sign_reference = SignReference.from_training_set(
        select_measures(training_set["id"], pd.read_parquet(paths.FEATURES)), training_set["label"]
    )
    ranges = {
        name: _compute_class_ranges(concepts.loc[~split.is_evaluated, name], training_set["label"])
        for name in concepts
        if name in STUDY_CATALOGUE
    }
    write_json(
        split.concepts_directory / "concepts.json",
        metadata | {"ranges": ranges, "signs": sign_reference.model_dump()},
    )


def _write_dvc_metrics(
    inner_scores: pd.DataFrame, headline_scores: pd.DataFrame, classes: list[str]
) -> None:
    """Write each concept's R², and its Br and effect for `classes`, for `dvc metrics`."""
    series = {"r2": inner_scores.drop_duplicates("concept").set_index("concept")["r2"]}
    for score, table in (("br", inner_scores), ("effect", headline_scores)):
        rows = table[table["label"].isin(classes)]
        series[score] = rows[score].set_axis(rows["label"] + "/" + rows["concept"])
    metrics = {
        score: {name: to_json_float(value) for name, value in values.items()}
        for score, values in series.items()
    }
    write_json(paths.ATTRIBUTION / "metrics.json", metrics)


def _select_example_ids(classes: list[str], splits: list[EvaluationSplit]) -> list[str]:
    """Return each class's most confident correct prediction, then the most confident errors.

    Errors on the most severe class come first. A fold is skipped if its predictions are not those
    of the model that is explained.
    """
    evaluated_ids = [
        image_id
        for split in splits
        if not split.has_substitute_classifier()
        for image_id in split.evaluated_set["id"]
    ]
    predictions = read_tables(paths.EVALUATION)["predictions"]
    predictions = predictions[predictions["id"].isin(evaluated_ids)]
    confidence = predictions[[f"p_{name}" for name in classes]].max(axis=1)
    ranked = predictions.loc[confidence.sort_values(ascending=False, kind="stable").index]
    is_correct = ranked["label"].astype(str) == ranked["predicted"]
    correct_examples = ranked[is_correct].drop_duplicates("label").sort_values("label")
    errors = ranked[~is_correct]
    if errors["label"].cat.ordered:
        errors = errors.sort_values(
            "label", key=lambda labels: labels != classes[-1], kind="stable"
        )
    return [*correct_examples["id"], *errors["id"].head(MAX_ERROR_EXAMPLES)]


def _compute_class_ranges(values: pd.Series, labels: pd.Series) -> dict[str, list[float]]:
    """Return each class's minimum, first quartile, third quartile and maximum of `values`."""
    by_class = values.dropna().groupby(labels, observed=True)
    return {
        str(name): class_values.quantile([0, 0.25, 0.75, 1]).tolist()
        for name, class_values in by_class
    }
