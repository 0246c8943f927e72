"""Record activations for the fit and test images, and gradients for the test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from ropml.attribution.adapters import ModelAdapter
from ropml.attribution.batches import iterate_batches, iterate_chunks, validate_batch_labels
from ropml.attribution.cohort import Cohort
from ropml.attribution.space import ActivationSubspace, SpooledMatrix
from ropml.attribution.tokens import TokenPooler
from ropml.errors import InputError


class Recording:
    """Accumulates one adapter's logits, activations and gradients."""

    def __init__(
        self, adapter: ModelAdapter, cohort: Cohort, class_names: Sequence[Any] | None
    ) -> None:
        self.adapter, self.labels, self.class_names = adapter, cohort.labels, class_names
        self.fit_rows = cohort.fit.rows
        self.pooler = TokenPooler(adapter)
        self.jackknife_weights = cohort.test.jackknife_weights
        # For each site: fit activations, test activations and test gradients.
        self.matrices = [(SpooledMatrix(), SpooledMatrix(), SpooledMatrix()) for _ in adapter.sites]
        self.logit_batches: list[np.ndarray] = []  # of the test images

    def add_batch(self, images: np.ndarray, is_test: bool) -> None:
        result = self.pooler.run_batch(images, with_gradients=is_test)
        if self.class_names is not None and len(self.class_names) != self.adapter.class_count:
            raise InputError(
                f"`classes` must name the {self.adapter.class_count} classes of `model`; "
                f"received {len(self.class_names)} names."
            )
        for site_index, (fit, test, gradients) in enumerate(self.matrices):
            activations = result.activations[site_index]
            (test if is_test else fit).append(activations)
            if is_test:
                gradients.append(result.gradients[site_index].reshape(-1, activations[0].size))
        if is_test:
            self.logit_batches.append(result.logits)

    def copy_fit_activations(self, source: "Recording") -> None:
        """Take the fit images' activations from `source`, whose fit images include these."""
        row_indices = np.searchsorted(source.fit_rows, self.fit_rows)
        for (fit, *_), (source_fit, *_) in zip(self.matrices, source.matrices, strict=True):
            fit.copy_rows(source_fit, row_indices)

    def close(self) -> None:
        for matrices in self.matrices:
            for matrix in matrices:
                matrix.file.close()

    def build_subspace(self, site_index: int) -> ActivationSubspace:
        logit_count = self.logit_batches[0].shape[1]
        return ActivationSubspace(*self.matrices[site_index], logit_count, self.jackknife_weights)

    @property
    def classes(self) -> list[Any]:
        """The names of the explained classes, or their output indices if they have no names."""
        names = pd.Series(
            range(self.adapter.class_count) if self.class_names is None else list(self.class_names)
        )
        return names[self.adapter.output_indices].tolist()

    @property
    def class_masks(self) -> np.ndarray:
        """Shape (class_count, test_image_count): whether the image is labelled with the class."""
        return np.equal.outer(self.adapter.output_indices, self.labels)


def record_images(recordings: Sequence[Recording], images: Any, cohort: Cohort) -> None:
    """Add the fit and test rows to every recording in one pass: `images` may be a generator."""
    start, batch_labels = 0, []
    for batch, labels in iterate_batches(images):
        if labels is not None:
            batch_labels += labels.tolist()
        stop = start + len(batch)
        if stop > cohort.image_count or (hasattr(images, "shape") and stop < cohort.image_count):
            start = stop
            break
        for split in (cohort.fit, cohort.test):
            rows = split.rows[(start <= split.rows) & (split.rows < stop)] - start
            for chunk in iterate_chunks(batch, rows):
                for recording in recordings:
                    recording.add_batch(chunk, is_test=split is cohort.test)
        start = stop
    if start != cohort.image_count:
        raise InputError(
            f"`images` must have one image for each of the {cohort.image_count} rows of "
            f"`concepts`; received {start} images. Pass an array or an iterable of batches."
        )
    if len(batch_labels) == cohort.image_count:
        class_names = getattr(images, "class_names", None)
        validate_batch_labels(
            np.array(batch_labels), cohort.raw_labels, cohort.test.rows, class_names
        )
