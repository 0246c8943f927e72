"""Project a site's activations and gradients on to at most one dimension per fit image."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile

import numpy as np

from ropml.attribution.resampling import compute_weighted_mean
from ropml.errors import InputError

MAX_MEMORY_BYTES = 2**22  # a larger matrix moves to a temporary file; a study has 60 at once
MAX_BLOCK_COLUMNS = 4096
MAX_BLOCK_VALUES = 2**24


class SpooledMatrix:
    """A float32 matrix, written by row and read by column block: unpooled layers can exceed RAM."""

    def __init__(self) -> None:
        self.file = SpooledTemporaryFile(MAX_MEMORY_BYTES)  # noqa: SIM115
        self.row_count = self.column_count = 0

    def append(self, rows: np.ndarray) -> None:
        column_count = rows[0].size
        if self.row_count and column_count != self.column_count:
            raise InputError(
                'With pooling="none", all `images` must have the same size; received images with '
                f"{self.column_count} and {column_count} activations."
            )
        self.file.write(rows.tobytes())
        self.row_count, self.column_count = self.row_count + len(rows), column_count

    def copy_rows(self, source: "SpooledMatrix", row_indices: np.ndarray) -> None:
        """Append the rows of `source` at `row_indices`."""
        row = np.empty((1, source.column_count), np.float32)
        for index in row_indices.tolist():
            source.read_values(index, 0, row[0])
            self.append(row)

    def read_values(self, row_index: int, column_index: int, output: np.ndarray) -> None:
        """Fill `output` with the row's values from `column_index` on."""
        self.file.seek(4 * (row_index * self.column_count + column_index))
        self.file.readinto(output.data)

    def iterate_blocks(self, block_width: int) -> Iterator[np.ndarray]:
        for start in range(0, self.column_count, block_width):
            shape = self.row_count, min(block_width, self.column_count - start)
            block = np.empty(shape, np.float32)
            for index, row in enumerate(block):
                self.read_values(index, start, row)
            yield block.astype(float)


class ActivationSubspace:
    """The centred activations and the gradients of one site, in an orthonormal basis.

    A concept vector is a linear combination of fit activations, so projecting on to their span
    leaves its scores unchanged. `effect` uses no vector and needs all dimensions, so
    `linearized_logits` is computed before the projection.

    Attributes:
        fit: Shape (fit_image_count, dimension_count).
        test: Shape (test_image_count, dimension_count).
        gradients: Shape (test_image_count, logit_count, dimension_count).
        gradient_norms: Shape (test_image_count, logit_count), before the projection.
        linearized_logits: Shape (logit_count, 1 + fold_count, test_image_count): the activations
            times the mean gradient, for each row of `jackknife_weights`.
    """

    def __init__(
        self,
        fit: SpooledMatrix,
        test: SpooledMatrix,
        gradients: SpooledMatrix,
        logit_count: int,
        jackknife_weights: np.ndarray,
    ) -> None:
        self.fit_activations, self.layer_size = fit, fit.column_count
        is_wide = fit.column_count > fit.row_count
        row_count = fit.row_count + test.row_count * (1 + logit_count)
        self.block_width = max(min(MAX_BLOCK_COLUMNS, MAX_BLOCK_VALUES // row_count), 1)
        # The Gram matrix with the fit images if `is_wide`, or else the rows themselves.
        rows = np.zeros((row_count, min(fit.row_count, fit.column_count)))
        squared_norms = np.zeros((test.row_count, logit_count))
        self.linearized_logits = np.zeros((logit_count, *jackknife_weights.shape))
        for start, fit_block, test_block, gradient_block in zip(
            range(0, fit.column_count, self.block_width),
            *(matrix.iterate_blocks(self.block_width) for matrix in (fit, test, gradients)),
            strict=True,
        ):
            mean = fit_block.mean(axis=0)
            fit_block, test_block = fit_block - mean, test_block - mean
            gradient_block = gradient_block.reshape(*squared_norms.shape, -1, fit_block.shape[1])
            uniform, proportional = gradient_block[:, :, 0], gradient_block[:, :, -1]
            self.linearized_logits += (
                compute_weighted_mean(jackknife_weights, proportional.swapaxes(0, 1)) @ test_block.T
            )
            squared_norms += np.square(uniform).sum(axis=2)
            test_rows = np.vstack([test_block, *uniform])
            if is_wide:  # a separate symmetric product takes half the operations
                rows += np.vstack([fit_block @ fit_block.T, test_rows @ fit_block.T])
            else:
                rows[:, start : start + self.block_width] = np.vstack([fit_block, test_rows])
        self.basis: np.ndarray | None = None  # coefficients of the fit images' activations
        if is_wide:
            eigenvalues, eigenvectors = np.linalg.eigh(rows[: fit.row_count])
            is_nonzero = eigenvalues > 1e-12 * eigenvalues.max()
            self.basis = eigenvectors[:, is_nonzero] / np.sqrt(eigenvalues[is_nonzero])
            rows = rows @ self.basis
        self.fit, self.test, gradient_rows = np.split(
            rows, [fit.row_count, fit.row_count + test.row_count]
        )
        self.gradients = gradient_rows.reshape(*squared_norms.shape, gradient_rows.shape[1])
        self.gradient_norms = np.sqrt(squared_norms)

    def to_layer_coordinates(self, vectors: np.ndarray) -> np.ndarray:
        """Convert `vectors` (dimension_count, concept_count) to (concept_count, layer_size)."""
        if self.basis is None:
            return vectors.T.astype(np.float32)
        weights = (self.basis @ vectors).T
        blocks = (
            weights @ (block - block.mean(axis=0))
            for block in self.fit_activations.iterate_blocks(self.block_width)
        )
        return np.hstack([block.astype(np.float32) for block in blocks])
