"""The job that the `tune` and `train` stages send to workers."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from ropml.classifier.backbones.protocol import has_random_weights
from ropml.classifier.history import FitHistory
from ropml.classifier.inputs import (
    FUSED_BRANCH_CHANNELS,
    InputKind,
    InputSpec,
    encode_measures,
    to_network_batch,
)
from ropml.classifier.lazy_array import Array, LazyArray
from ropml.classifier.registry import build_network
from ropml.classifier.settings import ClassifierSettings, Hyperparameters
from ropml.errors import InputError
from ropml.runtime.fingerprints import compute_fingerprint
from ropml.runtime.process import import_keras
from ropml.runtime.processor import query_gpu
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.study.cache import get_cache_directory
from ropml.study.datasets import (
    compute_source_hashes,
    open_inputs,
    read_fused_measures,
    read_initial_weights,
)
from ropml.study.soft_labels import compute_soft_labels

if TYPE_CHECKING:
    import keras

    from ropml.classifier.feeding import DeviceOptions
    from ropml.classifier.training import Trainer

TRAINER_LOCK = Lock()  # a worker's threads share one model
GPU_INPUT_FRACTION = 0.25  # of free GPU memory; the rest is for activations and other processes


class FittedModel(NamedTuple):
    """A network's weights, and the device and precision of the worker that trained them."""

    weights: list[np.ndarray]  # the last two are the last layer's
    device: str
    precision: str


class ClassifierTrainingJob:
    """One candidate's data, settings and initial weights. A pickle holds all, for a remote worker.

    `key` is a fingerprint of those and of the source code. It selects `cache_directory`. It omits
    the folds, which all share one trainer.
    """

    def __init__(self, table: pd.DataFrame, settings: ClassifierSettings) -> None:
        labels = table["label"].cat
        self.settings = settings.model_copy(update={"ordinal": settings.ordinal and labels.ordered})
        self.labels, self.class_count = labels.codes.to_numpy(int), len(labels.categories)
        self.targets = (
            compute_soft_labels(table)
            if settings.soft_labels
            else np.eye(self.class_count)[self.labels]
        )
        self.folds = table["fold"].to_numpy(int)
        spec, image_ids = settings.input_spec, table["id"].tolist()
        self.inputs: Array = open_inputs(spec, image_ids)
        self.source_hashes = compute_source_hashes(spec, image_ids)
        measures = read_fused_measures(image_ids) if spec.reads_measures else []
        self.measure_levels = np.array([encode_measures(values) for values in measures])
        self.initial_weights, _ = read_initial_weights(settings.network)
        self.network_key = compute_fingerprint(
            (settings.network, settings.input_size, settings.start_seed),
            _hash_arrays(*self.initial_weights.values()),
            *find_source_dependencies(__name__),
        )
        self.key = compute_fingerprint(
            self.settings.model_dump(exclude={"weights"}),
            (self.network_key, self.source_hashes, _hash_arrays(self.labels, self.targets)),
        )

    def __hash__(self) -> int:
        return hash((self.key, self.folds.tobytes()))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassifierTrainingJob) and hash(self) == hash(other)

    @property
    def cache_directory(self) -> Path:
        return get_cache_directory("training", self.key)

    def get_activation_directory(self, kind: InputKind, device: str) -> Path:
        """Return the cache of the input `kind`. It depends on no label or training setting."""
        return get_cache_directory(
            "activations",
            (self.network_key, kind, self.source_hashes[kind], self.settings.augmentation_count),
            (device, self.settings.resolve_precision(device)),
        )


def fit_folds(
    job: ClassifierTrainingJob,
    hyperparameters: Hyperparameters,
    held_out: tuple[int, ...],
    epoch_count: int | None,
) -> dict[int | None, FitHistory]:
    """Return each held-out fold's history. Early stopping applies if `epoch_count` is None."""
    with use_trainer(job) as trainer:
        max_epochs = epoch_count or job.settings.epochs
        return trainer.fit_folds(held_out, hyperparameters, max_epochs, stop_early=not epoch_count)


def validate_heads(
    job: ClassifierTrainingJob, penalty: float, held_out_sets: Sequence[tuple[int, ...]]
) -> list[dict[int | None, FitHistory]]:
    """Fit the last layer without each set of folds, and return each held-out fold's history."""
    with use_trainer(job) as trainer:
        return trainer.validate_heads(held_out_sets, penalty)


def fit_model(
    job: ClassifierTrainingJob,
    hyperparameters: Hyperparameters,
    held_out: tuple[int, ...],
    epoch_count: int,
) -> FittedModel:
    """Train on every fold but `held_out`.

    Raises:
        InputError: If the loss is not finite.
    """
    with use_trainer(job) as trainer:
        histories = trainer.fit_folds(held_out, hyperparameters, epoch_count, stop_early=False)
        if not all(np.isfinite(history.losses).all() for history in histories.values()):
            raise InputError(
                f"Training diverged at learning_rate={hyperparameters.learning_rate:g}. "
                "Lower tune.space.learning_rate in params.yaml."
            )
        precision = job.settings.resolve_precision(trainer.device)
        return FittedModel(trainer.model.get_weights(), trainer.device, precision)


@contextmanager
def use_trainer(job: ClassifierTrainingJob) -> Iterator["Trainer"]:
    """Lock this process's trainer, and enter the scope of the job's device."""
    import_keras()
    import keras

    from ropml.classifier.devices import choose_device

    device = choose_device(job.settings.device)
    with TRAINER_LOCK, keras.device(f"{device}:0"):
        yield _create_trainer(job, device)


@lru_cache(maxsize=2)  # nested searches alternate between a candidate and the reference
def _create_trainer(job: ClassifierTrainingJob, device: str) -> "Trainer":
    from ropml.classifier.activation_cache import Activations, cache_activations
    from ropml.classifier.feeding import DeviceOptions
    from ropml.classifier.freezing import freeze_batch_normalisation
    from ropml.classifier.training import Trainer

    settings, model = job.settings, _build_model(job, job.settings.input_spec, device)
    sample_indices = np.linspace(0, len(job.inputs) - 1, 16, dtype=int)
    depends_on_inputs = freeze_batch_normalisation(
        model,
        to_network_batch(job.inputs[sample_indices]),
        has_random_weights(job.initial_weights),
    )
    max_device_bytes = int(GPU_INPUT_FRACTION * query_gpu().free_bytes) if device == "gpu" else 0
    options, activations = DeviceOptions(device, max_device_bytes), None
    if settings.input == "fused" and not settings.fine_tune and not depends_on_inputs:
        activations = Activations(_cache_fused_features(job, options))
    elif settings.uses_activations:
        directory = job.get_activation_directory(settings.input, device)
        activations = cache_activations(model, job.inputs, settings, directory, options)
    return Trainer(
        model,
        job.inputs,
        job.labels,
        job.folds,
        settings,
        job.cache_directory / device,
        device,
        max_device_bytes,
        job.targets,
        activations,
    )


def _cache_fused_features(job: ClassifierTrainingJob, options: "DeviceOptions") -> LazyArray:
    """Return a frozen fused model's pooled features, from the caches of its two images.

    Models of one image, such as the reference, share those caches.
    """
    from ropml.classifier.activation_cache import cache_activations, open_pooled
    from ropml.classifier.backbones.stages import fuse_pooled_features

    @cache
    def build_branch_model() -> "keras.Model":
        return _build_model(job, InputSpec(size=job.settings.input_size), options.device)

    def cache_branch(kind: InputKind) -> Array:
        directory = job.get_activation_directory(kind, options.device)
        if pooled := open_pooled(directory):
            return pooled
        channels = FUSED_BRANCH_CHANNELS[kind]
        images = LazyArray(lambda rows: job.inputs[rows][..., channels], len(job.inputs))
        model = build_branch_model()
        return cache_activations(model, images, job.settings, directory, options).pooled

    branches = [cache_branch(kind) for kind in FUSED_BRANCH_CHANNELS]
    return LazyArray(
        lambda rows: fuse_pooled_features(
            [branch[rows] for branch in branches], job.measure_levels[rows]
        ),
        len(job.inputs),
    )


def _build_model(job: ClassifierTrainingJob, spec: InputSpec, device: str) -> "keras.Model":
    settings, precision = job.settings, job.settings.resolve_precision(device)
    return build_network(
        settings.network, job.initial_weights, job.class_count, settings.start_seed, precision, spec
    )


def _hash_arrays(*arrays: np.ndarray) -> list[str]:
    return [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
