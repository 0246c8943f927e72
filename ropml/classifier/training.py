"""Fine-tuning, with one compiled graph for every fold and trial."""

import hashlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from time import monotonic

import keras
import numpy as np
from scipy.special import log_softmax
from sklearn.utils.class_weight import compute_sample_weight

from ropml.classifier.activation_cache import Activations, cache_activations, find_cut_layer
from ropml.classifier.feeding import DeviceOptions, create_feed
from ropml.classifier.head import CHUNK_SIZE, HeadSolver
from ropml.classifier.history import FitHistory, extract_history, flatten_histories
from ropml.classifier.inputs import iterate_batches
from ropml.classifier.lazy_array import Array
from ropml.classifier.optimizers import create_optimizer
from ropml.classifier.settings import ClassifierSettings, Hyperparameters
from ropml.files import write_atomically

CHECKPOINT_INTERVAL_SECONDS = 60.0


class Trainer:
    """Fits `model` to `inputs`. Every fit starts from the model's initial weights.

    A fit's weights depend on no held-out label: those decide only when it stops.

    Args:
        model: Ends in a dense layer of logits.
        inputs: 8-bit network inputs, with one image per row.
        labels: Each image's class index.
        folds: Each image's cross-validation fold. No fit trains on a negative fold.
        settings: The `classifier` section of params.yaml.
        cache_directory: For cached activations and checkpoints. It must be unique to `model`,
            `inputs` and `settings`.
        device: `cpu` or `gpu`. The caller builds `model` and makes every call in its scope.
        max_device_bytes: Inputs up to this size stay in device memory.
        targets: The class probabilities to train on, of shape (image_count, class_count). None
            stands for the one-hot `labels`.
        activations: The result of `cache_activations`, if it is cached outside `cache_directory`.

    Raises:
        InputError: If `settings.frozen_through` is not a valid layer.
    """

    def __init__(
        self,
        model: keras.Model,
        inputs: Array,
        labels: np.ndarray,
        folds: np.ndarray,
        settings: ClassifierSettings,
        cache_directory: Path,
        device: str = "cpu",
        max_device_bytes: int = 0,
        targets: np.ndarray | None = None,
        activations: Activations | None = None,
    ) -> None:
        self.model, self.head, self.labels, self.folds = model, model.layers[-1], labels, folds
        self.targets = np.eye(self.head.units)[labels] if targets is None else targets
        self.settings, self.cache_directory, self.device = settings, cache_directory, device
        options = DeviceOptions(device, max_device_bytes)
        network, self.view_count = model, settings.views
        if settings.uses_activations:
            self.pooled, cut = activations or cache_activations(
                model, inputs, settings, cache_directory, options
            )
            if cut is not None and (cut_layer := find_cut_layer(model, settings)):
                network, inputs = keras.Model(cut_layer.output, model.output), cut
                self.view_count = min(settings.views, cut.shape[1])
        if settings.fine_tune:
            self._compile(network, inputs, options)

    def fit(
        self,
        fold: int | None,
        hyperparameters: Hyperparameters,
        max_epochs: int,
        stop_early: bool = True,
    ) -> FitHistory:
        """Call `fit_folds` with one validation `fold`, or with none."""
        held_out = () if fold is None else (fold,)
        return self.fit_folds(held_out, hyperparameters, max_epochs, stop_early)[fold]

    def fit_folds(
        self,
        held_out: tuple[int, ...],
        hyperparameters: Hyperparameters,
        max_epochs: int,
        stop_early: bool = True,
    ) -> dict[int | None, FitHistory]:
        """Train `model` in place, resuming from this fit's checkpoint if there is one.

        Args:
            held_out: The folds that are not trained on. Each is validated on separately.
            hyperparameters: The values of one trial.
            max_epochs: The epoch limit. Training also ends at a non-finite loss.
            stop_early: Whether each fold's history ends when its loss no longer improves.
                Training continues until every history has ended.

        Returns:
            The history of each held-out fold. If there is none, the key is None. Without
            `settings.fine_tune`, a history has one epoch.
        """
        rows = self._select_training_rows(held_out)
        histories = {fold: FitHistory([], []) for fold in held_out or (None,)}
        if not self.settings.fine_tune:
            self.fit_head(rows, hyperparameters.head_penalty)
            self._record_epoch(
                histories, compute_balanced_loss(self.predict(rows), self.labels[rows])
            )
            return histories
        fit_key = repr((rows.tolist(), held_out, hyperparameters, max_epochs, stop_early)).encode()
        checkpoint_path = (
            self.cache_directory / f"checkpoint-{hashlib.sha256(fit_key).hexdigest()[:16]}.npz"
        )
        if checkpoint_path.exists():
            self._load_checkpoint(checkpoint_path, histories)
        else:
            self._reset_state(rows, hyperparameters)

        def is_running(fold: int | None) -> bool:
            losses = histories[fold].losses
            if len(losses) == max_epochs or not np.isfinite(losses).all():
                return False
            return not (
                stop_early
                and fold is not None
                and self.settings.should_stop_early(losses, len(rows))
            )

        checkpoint_time = monotonic()
        while running := {fold: histories[fold] for fold in filter(is_running, histories)}:
            epoch = max(len(history.losses) for history in running.values())
            self._record_epoch(running, self._train_epoch(rows, hyperparameters, epoch))
            if monotonic() - checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                with write_atomically(checkpoint_path) as temporary_path:
                    np.savez(temporary_path, *self._get_state(), **flatten_histories(histories))
                checkpoint_time = monotonic()
        checkpoint_path.unlink(missing_ok=True)
        return histories

    def fit_head(self, rows: np.ndarray, penalty: float) -> None:
        """Set the last layer by logistic regression on the initial backbone's outputs."""
        self.head.set_weights(*self._solve_heads([rows], penalty))

    def validate_heads(
        self, held_out_sets: Sequence[tuple[int, ...]], penalty: float
    ) -> list[dict[int | None, FitHistory]]:
        """Return what `fit_folds` would for each set without `fine_tune`, from one joint fit."""
        heads = self._solve_heads(list(map(self._select_training_rows, held_out_sets)), penalty)

        def validate_head(head: tuple[np.ndarray, np.ndarray], fold: int) -> FitHistory:
            rows = np.flatnonzero(self.folds == fold)
            logits = self._apply_head(*head, rows)
            return FitHistory([compute_balanced_loss(logits, self.labels[rows])], [logits])

        return [
            {fold: validate_head(head, fold) for fold in held_out}
            for head, held_out in zip(heads, held_out_sets, strict=True)
        ]

    def predict(self, rows: np.ndarray) -> np.ndarray:
        """Return the mean logits of `rows` over the test-time augmentations."""
        if not self.settings.fine_tune:
            kernel, bias = self.head.get_weights()
            return self._apply_head(kernel, bias, rows)
        count = self.settings.test_time_augmentations
        logits = self.feed.predict(np.c_[rows.repeat(count), np.tile(np.arange(count), len(rows))])
        return logits.reshape(len(rows), count, -1).mean(axis=1, dtype=float)

    @cached_property
    def _head_solver(self) -> HeadSolver:
        return HeadSolver(self.pooled, self.settings.views, self.device)

    def _solve_heads(
        self, row_sets: Sequence[np.ndarray], penalty: float
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        weight_sets = [np.zeros(len(self.labels)) for _ in row_sets]
        for weights, rows in zip(weight_sets, row_sets, strict=True):
            weights[rows] = compute_sample_weight("balanced", self.labels[rows])
        return self._head_solver.fit(self.targets, weight_sets, penalty, self.settings.ordinal)

    def _apply_head(self, kernel: np.ndarray, bias: np.ndarray, rows: np.ndarray) -> np.ndarray:
        count = self.settings.test_time_augmentations
        chunks = (self.pooled[chunk][:, :count] for chunk in iterate_batches(rows, CHUNK_SIZE))
        return np.vstack([chunk.mean(axis=1, dtype=float) @ kernel + bias for chunk in chunks])

    def _select_training_rows(self, held_out: tuple[int, ...]) -> np.ndarray:
        return np.flatnonzero(~np.isin(self.folds, held_out) & (self.folds >= 0))

    def _compile(self, network: keras.Model, inputs: Array, options: DeviceOptions) -> None:
        self.feed = create_feed(network, inputs, self.settings.batch_size, options)
        self.feed.compile(create_optimizer(self.settings.optimizer, self.model.compute_dtype))
        self.optimizer = self.feed.model.optimizer
        self.variables = [*network.variables, *self.optimizer.variables]
        self.initial_state = self._get_state()
        if not options.uses_xla:
            self._trace_graphs()

    def _record_epoch(self, histories: dict[int | None, FitHistory], training_loss: float) -> None:
        for fold, history in histories.items():
            if fold is None:
                history.losses.append(training_loss)
            else:
                rows = np.flatnonzero(self.folds == fold)
                history.logits.append(self.predict(rows))
                history.losses.append(compute_balanced_loss(history.logits[-1], self.labels[rows]))

    def _trace_graphs(self) -> None:
        """Trace the training and prediction graphs for a variable batch size.

        TensorFlow specialises a graph for the first batch size, and that graph rounds differently.
        Without this, a resumed search would not reproduce an uninterrupted one.
        """
        for size in (2, 3):
            index_pairs = np.zeros((size, 2), int)
            self.feed.train(index_pairs, np.zeros((size, self.head.units)), np.ones(size))
            self.feed.predict(index_pairs)
        self._set_state(self.initial_state)

    def _get_state(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.variables]

    def _set_state(self, state: list[np.ndarray]) -> None:
        for variable, value in zip(self.variables, state, strict=True):
            variable.assign(value)

    def _load_checkpoint(self, path: Path, histories: dict[int | None, FitHistory]) -> None:
        with np.load(path) as checkpoint:
            self._set_state([checkpoint[f"arr_{index}"] for index in range(len(self.variables))])
            histories.update({fold: extract_history(checkpoint, fold) for fold in histories})

    def _reset_state(self, rows: np.ndarray, hyperparameters: Hyperparameters) -> None:
        self._set_state(self.initial_state)
        self.optimizer.learning_rate = hyperparameters.learning_rate
        if self.settings.fit_head_first:
            self.fit_head(rows, hyperparameters.head_penalty)

    def _train_epoch(self, rows: np.ndarray, hyperparameters: Hyperparameters, epoch: int) -> float:
        # Seeding by `epoch` makes a resumed fit identical to an uninterrupted one.
        rng = np.random.default_rng([self.settings.seed, epoch])
        rows = rng.permutation(rows)
        index_pairs = np.c_[rows, rng.integers(self.view_count, size=len(rows))]
        class_count, smoothing = self.head.units, hyperparameters.label_smoothing
        targets = self.targets[rows] * (1 - smoothing) + smoothing / class_count
        return self.feed.train(
            index_pairs, targets, compute_sample_weight("balanced", self.labels[rows])
        )


def compute_balanced_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    """Return the class-balanced cross-entropy, in nats."""
    losses = -log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    return float(np.average(losses, weights=compute_sample_weight("balanced", labels)))
