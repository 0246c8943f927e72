"""Fitting the classifier's last layer by logistic regression."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from keras import ops
from scipy.special import softmax

from ropml.classifier.inputs import iterate_batches
from ropml.classifier.lazy_array import Array

MAX_ITERATIONS = 2000
STALL_ITERATIONS = 100  # without progress, which means that rounding limits the gradient
TOLERANCE = 1e-9  # on the Newton decrement, in nats per image
RANK_TOLERANCE = 1e-12  # relative to the largest eigenvalue
MAX_CACHED_BASES = 16  # the training sets of nested five-fold cross-validation
CHUNK_SIZE = 256  # images that are read, or converted to float64, at a time


class _Basis(NamedTuple):
    """The principal axes of one training set's standardised features."""

    mean: np.ndarray  # (channel_count,)
    variances: np.ndarray  # (axis_count,)
    axes: Any  # (channel_count, axis_count), divided by each channel's scale; on the device


class HeadSolver:
    """Weighted softmax regression with an L2 penalty on standardised features.

    Fine-tuning from such a head needs a few epochs, and from a random head dozens. The method is
    Nesterov's, preconditioned by Böhning's upper bound on the Hessian, so it needs no line search.
    That bound is diagonal in the features' principal axes, which every penalty therefore shares.

    Args:
        pooled: Features of shape (image_count, at least `view_count`, channel_count).
        view_count: The number of augmentations to train on.
        device: With `gpu`, the features stay on Keras's device, which computes their products.
    """

    def __init__(self, pooled: Array, view_count: int, device: str = "cpu") -> None:
        self.features = np.empty((len(pooled), view_count, pooled.shape[2]), np.float32)
        for start in range(0, len(pooled), CHUNK_SIZE):
            rows = slice(start, start + CHUNK_SIZE)
            self.features[rows] = pooled[rows][:, :view_count]
        self.offset = self.features.mean(axis=(0, 1), dtype=float).astype(np.float32)
        self.features -= self.offset  # this only reduces rounding; each fit has its own mean
        self._to_device = ops.convert_to_tensor if device == "gpu" else np.asarray
        self._multiply = _multiply_on_device if device == "gpu" else np.matmul
        self._design = self._to_device(self.features.reshape(-1, len(self.offset)))
        self._get_basis = lru_cache(MAX_CACHED_BASES)(self._compute_basis)

    def fit(
        self,
        targets: np.ndarray,
        weight_sets: Sequence[np.ndarray],
        penalty: float,
        is_ordinal: bool = False,
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Fit several heads together, with two passes over the features per iteration for all.

        No head depends on another's weights, or on the targets of images with weight 0.

        Args:
            targets: The class probabilities, of shape (image_count, class_count).
            weight_sets: Each head's sample weights, of shape (image_count,).
            penalty: Multiplies half the squared norm of the standardised coefficients.
            is_ordinal: Whether to fit the adjacent-category model, in which the log-odds of all
                adjacent classes differ only by a constant.

        Returns:
            A dense layer's kernel and bias for each item of `weight_sets`.
        """
        class_count, (_, view_count, channel_count) = targets.shape[1], self.features.shape
        bases = [self._get_basis(weights.astype(float).tobytes()) for weights in weight_sets]
        descents = [
            _NesterovDescent(basis.variances, weights, class_count, penalty, is_ordinal)
            for basis, weights in zip(bases, weight_sets, strict=True)
        ]
        # The axes are (head, class, sample), since NumPy reduces a short last axis slowly.
        sample_targets = targets.T.repeat(view_count, axis=1).astype(np.float32)
        sample_weights = (
            np.array(weight_sets, np.float32)[:, None].repeat(view_count, axis=2) / view_count
        )
        kernels = np.zeros((len(bases), class_count, channel_count), np.float32)
        biases = np.zeros((len(bases), class_count, 1), np.float32)
        # Converged heads stay in the products, whose rounding may depend on their shape.
        while not all(descent.has_converged for descent in descents):
            logits = self._multiply(self._design, kernels.reshape(-1, channel_count).T)
            logits = np.ascontiguousarray(logits.T).reshape(len(bases), class_count, -1) + biases
            residuals = (softmax(logits, axis=1) - sample_targets) * sample_weights
            sums = residuals.sum(axis=2, dtype=float)
            moments = self._multiply(residuals.reshape(-1, residuals.shape[2]), self._design)
            moments = moments.reshape(kernels.shape)
            for index, (basis, descent) in enumerate(zip(bases, descents, strict=True)):
                if not descent.has_converged:
                    centred = np.float32(moments[index] - np.outer(sums[index], basis.mean))
                    descent.step(np.vstack([sums[index], self._multiply(centred, basis.axes).T]))
                    kernel, biases[index, :, 0] = self._to_layer(descent.lookahead, basis)
                    kernels[index] = kernel.T
        layers = map(self._to_layer, (descent.solution for descent in descents), bases)
        return [(kernel, bias - self.offset.astype(float) @ kernel) for kernel, bias in layers]

    def _to_layer(self, coefficients: np.ndarray, basis: _Basis) -> tuple[np.ndarray, np.ndarray]:
        """Return the kernel and the bias that apply to `self.features`."""
        kernel = self._multiply(basis.axes, np.float32(coefficients[1:]))
        return kernel, coefficients[0] - basis.mean @ kernel

    def _compute_basis(self, weight_bytes: bytes) -> _Basis:
        weights = np.frombuffer(weight_bytes)
        rows, (_, view_count, channel_count) = np.flatnonzero(weights), self.features.shape

        def iterate_chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
            for chunk in iterate_batches(rows, CHUNK_SIZE):
                features = self.features[chunk].reshape(-1, channel_count).astype(float)
                yield features, weights[chunk].repeat(view_count) / view_count

        sums, squares, weighted_sums = np.sum(
            [
                (features.sum(0), np.square(features).sum(0), chunk_weights @ features)
                for features, chunk_weights in iterate_chunks()
            ],
            axis=0,
        )
        sample_count = len(rows) * view_count
        deviation = np.sqrt(np.maximum(squares / sample_count - (sums / sample_count) ** 2, 0))
        scale = deviation + 0.1 * deviation.mean() + 1e-12  # a floor for near-constant channels
        # The weighted mean decouples the bias from the kernel in the bound.
        mean = weighted_sums / weights.sum()
        blocks = (
            (features - mean) * np.sqrt(chunk_weights)[:, None] / scale
            for features, chunk_weights in iterate_chunks()
        )
        variances, axes = _compute_principal_axes(blocks, is_wide=sample_count < channel_count)
        return _Basis(mean, variances, self._to_device(np.float32(axes / scale[:, None])))


class _NesterovDescent:
    """One head's coefficients on the principal axes, with the bias as row 0."""

    def __init__(
        self,
        variances: np.ndarray,
        weights: np.ndarray,
        class_count: int,
        penalty: float,
        is_ordinal: bool,
    ) -> None:
        if class_count == 2:  # the penalty is on the one log-odds, which two logits share
            penalty *= 2
        self.ridge = np.r_[0, np.full(len(variances), penalty)][:, None]
        self.bound = np.r_[weights.sum(), variances][:, None] / 2 + self.ridge
        ranks = np.arange(class_count) - (class_count - 1) / 2
        self.projection = (
            np.outer(ranks, ranks) / (ranks @ ranks) if is_ordinal else np.eye(class_count)
        )
        self.solution = self.lookahead = np.zeros((len(self.ridge), class_count))
        self.image_count, self.momentum_age = np.count_nonzero(weights), 0
        self.decrements: list[float] = []
        self.has_converged = False

    def step(self, loss_gradient: np.ndarray) -> None:
        """Update the coefficients from the unpenalised loss's gradient at `lookahead`."""
        gradient = loss_gradient + self.ridge * self.lookahead
        gradient[1:] = gradient[1:] @ self.projection
        change = self.lookahead - gradient / self.bound - self.solution
        self.momentum_age = 0 if (gradient * change).sum() > 0 else self.momentum_age + 1
        self.solution = self.solution + change
        self.lookahead = self.solution + self.momentum_age / (self.momentum_age + 3) * change
        self.decrements.append((gradient**2 / self.bound).sum() / self.image_count)
        self.has_converged = bool(
            self.decrements[-1] < TOLERANCE
            or len(self.decrements) - np.argmin(self.decrements) > STALL_ITERATIONS
            or len(self.decrements) == MAX_ITERATIONS
        )


def _multiply_on_device(left: Any, right: Any) -> np.ndarray:
    return ops.convert_to_numpy(ops.matmul(left, right))


def _compute_principal_axes(
    blocks: Iterator[np.ndarray], is_wide: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the eigenvalues and eigenvectors of `matrix.T @ matrix`, for the rows in `blocks`.

    Those of the null space are omitted. The smaller Gram matrix is decomposed, since an SVD is
    several times slower.
    """
    if is_wide:
        matrix = np.vstack(list(blocks))
        gram = matrix @ matrix.T
    else:
        gram = sum(block.T @ block for block in blocks)
    variances, axes = np.linalg.eigh(gram)
    is_nonzero = variances > RANK_TOLERANCE * variances[-1]
    variances, axes = variances[is_nonzero], axes[:, is_nonzero]
    return variances, matrix.T @ axes / np.sqrt(variances) if is_wide else axes
