"""From a model file and a labelled cohort to the results of `ropml explain`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from ropml.attribution import Attribution
from ropml.batching import split_into_batches
from ropml.classifier.evaluation import compute_metrics
from ropml.classifier.saved import ModelCard
from ropml.cohort import CohortAudit, CohortSource, audit_cohort
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.images import read_photo
from ropml.inference.external_model.concepts import attribute_concepts
from ropml.inference.external_model.label_check import LabelCheck, LabelChecker
from ropml.inference.external_model.loading import convert_to_logits, load_model_file
from ropml.inference.external_model.preprocessing import VESSEL_MAP, InputShape, parse_scaling
from ropml.inference.external_model.runner import BATCH_SIZE, ModelRunner
from ropml.inference.external_model.settings import (
    ModelSettings,
    apply_declared_values,
    apply_model_card,
    find_model_card,
)
from ropml.inference.intervention import run_intervention
from ropml.inference.measurement import measure_features
from ropml.inference.second_opinion import SecondOpinionModel
from ropml.inference.view_policy import detect_view_policy, read_view_policy
from ropml.intervention import Intervention
from ropml.intervention.design import order_photos
from ropml.parallel import map_in_threads
from ropml.study import paths

MAX_CHECKED_PHOTOS = 120
ATTRIBUTION_TABLES = ("scores", "r2", "remainder")


@dataclass(frozen=True, eq=False)
class ModelExplanation:
    """The results of `explain_model`.

    Attributes:
        model_name: The model's file name.
        model_sha256: Its checksum.
        card: The model card, if the model is a study's classifier.
        input_shape: The size and layout of the model's input.
        label_check: The preprocessing and the class order, with their evidence.
        origins: For each setting in `label_check`, where its value comes from.
        classes: The model's classes, mildest first if `ordered`.
        ordered: Whether the classes are ordinal.
        semi_synthetic: Whether `ropml synthesize` edited any photograph.
        exclusion_counts: The number of files that the import excluded, by reason.
        predictions: A row per photograph: `image`, `label`, `problem` and `p_CLASS`.
        metrics: The result of `compute_metrics`.
        intervention: Its column `photo` indexes the rows of `predictions`.
        attribution: None if concept attribution is unavailable.
        attribution_problem: Why it is unavailable, or "".
    """

    model_name: str
    model_sha256: str
    card: ModelCard | None
    input_shape: InputShape
    label_check: LabelCheck
    origins: dict[str, str]
    classes: list[str]
    ordered: bool
    semi_synthetic: bool
    exclusion_counts: dict[str, int]
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    intervention: Intervention
    attribution: Attribution | None
    attribution_problem: str

    def export_tables(self) -> dict[str, pd.DataFrame]:
        """Return every table by name, with each photograph's file name in the column `image`."""
        tables = {"predictions": self.predictions, "metrics": self.metrics}
        if not self.label_check.candidates.empty:
            tables["preprocessing"] = self.label_check.candidates
        for name, table in self.intervention.to_tables().items():
            tables[name] = table.rename(columns={"photo": "image"})
            if "photo" in table:
                tables[name]["image"] = table["photo"].map(self.predictions["image"])
        if self.attribution:
            tables |= {name: getattr(self.attribution, name) for name in ATTRIBUTION_TABLES}
        return tables


def explain_model(
    model_path: Path, source: CohortSource, options: ModelSettings, max_photos: int, seed: int
) -> ModelExplanation:
    """Explain a Keras or ONNX file by intervention and, for Keras, by concept attribution.

    Args:
        model_path: The model's file.
        source: The labelled photographs. If the sheet has a split, only its test set is used.
        options: What the user has declared about the model.
        max_photos: The size of the sample to edit.
        seed: Seeds the samples and the edits.

    Raises:
        InputError: The model or the cohort is invalid, or the model's preprocessing or class order
            can't be established.
    """
    model_file, card = load_model_file(model_path), find_model_card(model_path)
    is_keras = model_path.suffix.lower() != ".onnx"
    if options.layer and not is_keras:
        raise InputError("--layer needs a Keras model: an ONNX model has no gradients.")
    settings = apply_model_card(options, card, model_path) if card else options
    # A model may have been trained with a second scaling by mistake, which only its author knows.
    if model_file.takes_raw_pixels and not (settings.scaling and settings.skip_label_check):
        settings = apply_declared_values(settings, scaling="0-255")
    shape = InputShape.resolve(model_file.input_shape, settings.input_shape)
    parse_scaling(settings.scaling or "0-255", shape.channel_count)  # fails before the slow audit

    audit = audit_cohort(source)
    study = model_path.resolve().parent.parent
    is_in_study = card is not None and (study / paths.OPINION_MODEL).is_dir()
    training_ids = set(SecondOpinionModel(study).training_patients) if is_in_study else set()
    photos, exclusion_counts = _list_photos(audit, training_ids)
    views = read_view_policy(study) if is_in_study else detect_view_policy(list(photos["path"]))
    augmentation_count = card.test_time_augmentations if card else 1
    has_text = bool(audit.ids_with_text)
    runner = ModelRunner(model_file, shape, settings, has_text, views, augmentation_count)
    sample = photos.iloc[order_photos(photos["patient"], photos["label"], seed)]
    sample = sample.head(MAX_CHECKED_PHOTOS)
    checker = LabelChecker(
        settings, partial(runner.predict_candidates, list(sample["path"])), sample, audit.classes
    )
    label_check = checker.check_model(shape.channel_count, searches_alternatives=not card)
    preprocessing, outputs = label_check.preprocessing, label_check.outputs

    with TemporaryFile() as file:  # a large cohort's inputs exceed the memory
        images = np.memmap(file, np.uint8, "w+", shape=(len(photos), *shape[:3]))
        photos = photos.join(_read_inputs(runner, photos["path"], label_check, images, is_keras))
        scores = runner.compute_scores(images, preprocessing)
        attribution, attribution_problem = None, "An ONNX model has no gradients."
        if is_keras:
            attribution, attribution_problem = _attribute_concepts(
                runner, images, photos, label_check, settings.layer
            )

    logits = convert_to_logits(scores, settings.output_type)
    # One eye's outputs may all lie in [0, 1] by chance, so the cohort's range decides their type.
    if scores.output_type.is_ambiguous and np.abs(scores.values - 0.5).max() > 0.5:
        runner.output_type = runner.output_type or "logits"
    classes = _sort_classes(outputs, audit, card)
    class_order = [outputs.index(name) for name in classes]
    ordered = card.ordered if card else audit.ordered and classes == audit.classes
    predictions, metrics = _evaluate_logits(
        logits[:, class_order],
        photos.assign(problem=photos["problem"] if preprocessing.input == VESSEL_MAP else ""),
        classes,
        ordered,
    )
    intervention = run_intervention(
        lambda batch: runner.predict_logits(batch, preprocessing)[:, class_order],
        list(photos["path"]),
        classes=classes,
        groups=photos["patient"],
        seed=seed,
        labels=photos["label"],
        max_photos=max_photos,
        weights=settings.weights,
        views=views,
    )
    return ModelExplanation(
        model_path.name,
        compute_checksum(model_path),
        card,
        shape,
        label_check,
        _describe_origins(options, settings),
        classes,
        ordered,
        audit.semi_synthetic,
        exclusion_counts,
        predictions,
        metrics,
        intervention,
        attribution,
        attribution_problem,
    )


def _list_photos(audit: CohortAudit, training_ids: set[str]) -> tuple[pd.DataFrame, dict[str, int]]:
    """Return a row per photograph to explain, with numbered patients, and the exclusion counts."""
    grades, exclusion_counts = audit.grades, audit.left_out
    if "split" in grades and 0 < (train_count := (grades["split"] != "test").sum()) < len(grades):
        grades = grades[grades["split"] == "test"]
        exclusion_counts["in the sheet's training set"] = int(train_count)
    is_trained = grades["patient"].isin(grades["patient"][grades["id"].isin(training_ids)])
    if is_trained.all():
        raise InputError(
            "Data leakage: every patient has a photograph in the model's training set. Give "
            "photographs of other patients, or read its study's report."
        )
    if is_trained.any():
        grades = grades[~is_trained]
        exclusion_counts["of a patient in the model's training set"] = int(is_trained.sum())
    file_names = audit.files[audit.files["status"] == "used"].groupby("id")["image"].first()
    photos = pd.DataFrame(
        {
            "image": grades["id"].map(file_names),
            "path": grades["id"].map(audit.photos),
            "patient": pd.factorize(grades["patient"])[0],
            "label": grades["label"].astype(str),
        }
    )
    return photos.reset_index(drop=True), exclusion_counts


def _read_inputs(
    runner: ModelRunner,
    photo_paths: pd.Series,
    label_check: LabelCheck,
    images: np.ndarray,
    needs_features: bool,
) -> pd.DataFrame:
    """Fill `images` with the model's 8-bit inputs, and return each one's `problem` and features."""
    preprocessing = label_check.preprocessing

    def read_input(index: int) -> dict[str, Any]:
        photo = read_photo(photo_paths[index])
        needs_map = needs_features or preprocessing.input == VESSEL_MAP
        vessel_map = runner.segment_photo(photo) if needs_map else None
        images[index] = runner.resize_photo(photo, preprocessing, vessel_map)
        if vessel_map and needs_features:
            return measure_features(vessel_map).to_row()
        return {"problem": vessel_map.problem if vessel_map else ""}

    return pd.DataFrame(map_in_threads(read_input, range(len(photo_paths)), "Reading"))


def _attribute_concepts(
    runner: ModelRunner,
    images: np.ndarray,
    photos: pd.DataFrame,
    label_check: LabelCheck,
    layer: str | None,
) -> tuple[Attribution | None, str]:
    """Return the attribution or, unless the user has asked for a `layer`, why there is none."""
    batches = (
        label_check.preprocessing.scale_images(batch, runner.shape)
        for batch in split_into_batches(images, 4 * BATCH_SIZE)
    )
    try:
        return attribute_concepts(
            runner.model_file, batches, photos, label_check.outputs, layer
        ), ""
    except InputError as error:
        if layer:
            raise
        return None, str(error)


def _sort_classes(outputs: list[str], audit: CohortAudit, card: ModelCard | None) -> list[str]:
    """Return the labels' order, or the model's if it has classes that the labels lack."""
    return audit.classes if len(audit.classes) == len(outputs) and not card else outputs


def _evaluate_logits(
    logits: np.ndarray, photos: pd.DataFrame, classes: list[str], ordered: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `ModelExplanation.predictions` and `metrics`. A row with a `problem` is not graded."""
    is_graded = (photos["problem"] == "").to_numpy()
    if not is_graded.any():
        raise InputError(f"No photograph could be graded: {', '.join(set(photos['problem']))}.")
    if not np.isfinite(logits[is_graded]).all():
        raise InputError(
            "The model returned NaN, or probabilities of exactly 0 or 1, from which log-odds can't "
            "be recovered. Check --scaling, or export the model without its final activation."
        )
    probabilities, graded = softmax(logits[is_graded], axis=1), photos[is_graded]
    labels = graded["label"].map(classes.index).to_numpy(int)
    columns = pd.DataFrame(probabilities, graded.index, [f"p_{name}" for name in classes])
    return (
        photos[["image", "label", "problem"]].join(columns),
        compute_metrics(probabilities, labels, graded["patient"].to_numpy(), classes, ordered),
    )


def _describe_origins(options: ModelSettings, settings: ModelSettings) -> dict[str, str]:
    """`settings` are the user's `options` plus what the model's files declare."""
    fallbacks = dict.fromkeys(("input", "scaling", "outputs"), "inferred from the labels")
    fallbacks |= dict.fromkeys(("channel_order", "resize", "interpolation"), "assumed")
    declared = {name: "read from the model" for name in fallbacks if getattr(settings, name)}
    return fallbacks | declared | {name: "given" for name in fallbacks if getattr(options, name)}
