"""Pool a transformer's token layers without mixing class tokens into the patch tokens.

A head that reads a class token ignores the mean of all tokens, so scores of that mean describe
another quantity than the model uses. Class tokens therefore keep their own channels.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ropml.attribution.adapters import BatchResult, ModelAdapter
from ropml.attribution.pooling import pool_layer

PROBE_IMAGE_COUNT = 4
MIN_DEVIATION_RATIO = 3  # of a class token's gradient, to that of the median token
ROUNDING_TOLERANCE = 1e-3  # relative to the largest gradient


class TokenLayout(NamedTuple):
    """The roles of a layer's tokens. The default pools all tokens together.

    Attributes:
        class_tokens: Indices of the tokens that the model treats unlike the patches: class,
            distillation and register tokens. They are negative near the end of the sequence.
        reads_patches: Whether the logits depend on the other tokens of this layer.
    """

    class_tokens: tuple[int, ...] = ()
    reads_patches: bool = True

    def pool_tokens(
        self, activations: np.ndarray, gradients: np.ndarray | None, pooling: str
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Concatenate the channels of each class token and of the pooled patches.

        Args:
            activations: Shape (image_count, token_count, channel_count).
            gradients: Shape (image_count, logit_count, 1, token_count, channel_count), or None.
            pooling: "avg" or "max".

        Returns:
            The pooled activations and gradients of `BatchResult`.
        """
        logit_gradients = [] if gradients is None else list(gradients[:, :, 0].swapaxes(0, 1))
        group_activations, group_gradients = zip(
            *(
                pool_layer(
                    np,
                    activations[:, tokens],
                    [gradient[:, tokens] for gradient in logit_gradients],
                    [pooling],
                )[pooling]
                for tokens in self._group_tokens(activations.shape[1])
            ),
            strict=True,
        )
        return (
            np.concatenate(group_activations, axis=-1),
            None if gradients is None else np.concatenate(group_gradients, axis=-1),
        )

    def expand_vectors(self, vectors: np.ndarray, token_count: int) -> np.ndarray:
        """Convert pooled `vectors` (concept_count, size) to (concept_count, token_count, ...)."""
        groups = self._group_tokens(token_count)
        group_vectors = vectors.reshape(len(vectors), len(groups), 1, -1)
        expanded = np.zeros((len(vectors), token_count, group_vectors.shape[-1]), vectors.dtype)
        for group_index, tokens in enumerate(groups):
            expanded[:, tokens] = group_vectors[:, group_index]
        return expanded

    def _group_tokens(self, token_count: int) -> list[list[int]]:
        patches = np.delete(np.arange(token_count), list(self.class_tokens)).tolist()
        groups = [[index] for index in self.class_tokens]
        return [*groups, patches] if self.reads_patches else groups


class TokenPooler:
    """Runs an adapter, and pools the token layers that it returns unpooled.

    Args:
        adapter: The adapter to run.
        layouts: By layer name; a missing layer has no class token. If None, they are detected on
            the first batch.
    """

    def __init__(
        self, adapter: ModelAdapter, layouts: Mapping[str, TokenLayout] | None = None
    ) -> None:
        self.adapter, self.layouts, self.needs_detection = adapter, layouts or {}, layouts is None

    def run_batch(self, images: np.ndarray, with_gradients: bool) -> BatchResult:
        """Like `ModelAdapter.run_batch`, with every site pooled as it specifies."""
        result = self.adapter.run_batch(images, with_gradients)
        token_sites = {
            index: (layer, pooling)
            for index, (layer, pooling) in enumerate(self.adapter.sites)
            if pooling != "none" and result.activations[index].ndim == 3
        }
        if token_sites and self.needs_detection:
            gradients = self.adapter.run_batch(_build_probe_images(images[0]), True).gradients
            self.layouts = {
                layer: layout
                for index, (layer, _) in token_sites.items()
                if (layout := detect_token_layout(gradients[index])).class_tokens
            }
            self.needs_detection = False
        for index, (layer, pooling) in token_sites.items():
            result.activations[index], pooled_gradients = self.layouts.get(
                layer, TokenLayout()
            ).pool_tokens(
                result.activations[index],
                result.gradients[index] if with_gradients else None,
                pooling,
            )
            if pooled_gradients is not None:
                result.gradients[index] = pooled_gradients
        return result


def detect_token_layout(gradients: np.ndarray) -> TokenLayout:
    """Find the tokens whose gradient is an outlier in every image, whatever its content.

    Args:
        gradients: Shape (image_count, logit_count, 1, token_count, channel_count).
    """
    image_count, token_count = len(gradients), gradients.shape[3]
    gradients = np.moveaxis(gradients, 3, 1).reshape(image_count, token_count, -1).astype(float)
    norms, median_rank = np.linalg.norm(gradients, axis=2), (token_count - 1) // 2
    median_tokens = norms.argsort(axis=1)[:, median_rank]
    median_gradients = gradients[np.arange(image_count), median_tokens]
    deviations = np.linalg.norm(gradients - median_gradients[:, None], axis=2)
    thresholds = np.maximum(
        MIN_DEVIATION_RATIO * np.sort(deviations, axis=1)[:, median_rank],
        ROUNDING_TOLERANCE * norms.max(axis=1),
    )
    # An image without any gradient, as after a saturated head, is no evidence.
    is_outlier = (deviations > thresholds[:, None])[norms.any(axis=1)]
    is_class_token = is_outlier.all(axis=0) & is_outlier.any()
    indices = np.flatnonzero(is_class_token)
    indices = np.where(indices > token_count / 2, indices - token_count, indices)
    return TokenLayout(tuple(indices.tolist()), bool(norms[:, ~is_class_token].any()))


def _build_probe_images(image: np.ndarray) -> np.ndarray:
    """Shift `image` cyclically along every axis, so that its content falls on other tokens."""
    shifts = np.outer(range(PROBE_IMAGE_COUNT), image.shape) // PROBE_IMAGE_COUNT
    return np.stack([np.roll(image, shift, tuple(range(image.ndim))) for shift in shifts])
