"""Save and load fitted concept vectors, and apply them to new images."""

import json
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from ropml.attribution.adapters import Model, ModelAdapter, Site, create_adapter, hash_weights
from ropml.attribution.batches import iterate_batches, iterate_chunks
from ropml.attribution.tables import build_long_table
from ropml.attribution.tokens import TokenLayout, TokenPooler
from ropml.errors import InputError
from ropml.files import write_atomically

FORMAT_VERSIONS = (1, 2)  # 2 adds `token_layouts`, and is used only where there are any


@dataclass(eq=False)
class ConceptVectors:
    """Unit concept vectors, valid only for the model weights that they were fitted to.

    Attributes:
        concepts: Concept names.
        classes: Names of the explained classes, or their output indices.
        outputs: Each class's index among the model's outputs.
        directions: For each (layer, pooling), the vectors, of shape (concept_count, layer_size).
            A row is NaN if no vector could be fitted.
        encoded: For each (layer, pooling), whether each concept reached the minimum R².
        fingerprint: SHA-256 hash of the model's weights.
        token_layouts: For each token layer that has class tokens, their indices. A pooled vector
            there has the channels of each class token, then those of the patches if they are read.
    """

    concepts: list[str]
    classes: list[Any]
    outputs: list[int]
    directions: dict[Site, np.ndarray]
    encoded: dict[Site, list[bool]]
    fingerprint: str
    token_layouts: dict[str, TokenLayout] = field(default_factory=dict)
    # Cached adapters: tracing takes seconds, and a traced graph reads the current weights.
    _probes: dict[tuple[Site, ...], ModelAdapter] = field(default_factory=dict, repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NumPy archive. Equal vectors produce identical bytes.

        Args:
            path: The output file, conventionally with the suffix `.npz`.
        """
        header = {
            "format": 1,
            "concepts": self.concepts,
            "classes": self.classes,
            "outputs": self.outputs,
            "sites": list(self.directions),
            "encoded": list(self.encoded.values()),
            "fingerprint": self.fingerprint,
        }
        if self.token_layouts:
            header |= {"format": 2, "token_layouts": self.token_layouts}
        with write_atomically(Path(path)) as temporary_path, temporary_path.open("wb") as file:
            np.savez(file, *self.directions.values(), header=json.dumps(header))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read an archive written by `save`.

        Args:
            path: The archive.

        Returns:
            The stored vectors.

        Raises:
            InputError: The file is corrupt or has another format version.
        """
        try:
            with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
                header = json.loads(str(archive["header"]))
                if (version := header.pop("format")) not in FORMAT_VERSIONS:
                    raise ValueError(f"expected a format in {FORMAT_VERSIONS}, found {version}")
                header["token_layouts"] = {
                    layer: TokenLayout(tuple(class_tokens), reads_patches)
                    for layer, (class_tokens, reads_patches) in header.get(
                        "token_layouts", {}
                    ).items()
                }
                sites = [tuple(site) for site in header.pop("sites")]
                header["encoded"] = dict(zip(sites, header["encoded"], strict=True))
                directions = {site: archive[f"arr_{index}"] for index, site in enumerate(sites)}
        except (BadZipFile, KeyError, ValueError) as error:
            raise InputError(
                f"{path} is not a valid concept vector archive ({error}). Refit the vectors."
            ) from error
        return cls(directions=directions, **header)

    def sensitivities(self, model: Model, images: Any) -> pd.DataFrame:
        """Compute the directional derivative of each logit along each concept vector.

        Args:
            model: The model that the vectors were fitted to.
            images: An array of shape (image_count, ...), or an iterable of batches.

        Returns:
            One row per image, layer, pooling, concept and class, with the columns of
            `Attribution.sensitivities`.

        Raises:
            InputError: `model` has other weights, or `images` is empty or invalid.
        """
        adapter = self._get_adapter(model, tuple(self.directions))
        chunks = [
            [
                gradients.reshape(*gradients.shape[:2], -1) @ vectors.T
                for gradients, vectors in zip(site_gradients, self.directions.values(), strict=True)
            ]
            for site_gradients in self._iterate_gradients(adapter, images)
        ]
        values = np.concatenate(chunks, axis=1).astype(float)
        return self.tabulate(range(values.shape[1]), values)

    def maps(self, model: Model, images: Any, layer: str, pooling: str) -> np.ndarray:
        """Compute each spatial position's contribution to the sensitivities.

        Args:
            model: The model that the vectors were fitted to.
            images: An array of shape (image_count, ...), or an iterable of batches.
            layer: The name of a convolutional layer at which vectors were fitted.
            pooling: The pooling of those vectors: "avg", "max" or "none".

        Returns:
            An array of shape (image_count, concept_count, class_count, height, width), at the
            layer's resolution. A token layer has one axis of tokens in place of the last two. Each
            map sums to its sensitivity.

        Raises:
            InputError: `model` has other weights, `images` is empty or invalid, no vectors were
                fitted at (`layer`, `pooling`), or `layer` has no spatial axes.
        """
        return self.mapper(model, layer, pooling)(images)

    def mapper(self, model: Model, layer: str, pooling: str) -> Callable[[Any], np.ndarray]:
        """Bind the arguments of `maps`, so that repeated calls verify the weights only once.

        Args:
            model: The model that the vectors were fitted to. Its weights must not change later.
            layer: The name of a convolutional layer at which vectors were fitted.
            pooling: The pooling of those vectors: "avg", "max" or "none".

        Returns:
            A function from `images` to the result of `maps`.

        Raises:
            InputError: `model` has other weights, or no vectors were fitted at (`layer`,
                `pooling`).
        """
        if (layer, pooling) not in self.directions:
            raise InputError(
                f"(`layer`, `pooling`) must be one of {list(self.directions)}, where vectors were "
                f"fitted; received {(layer, pooling)}."
            )
        adapter = self._get_adapter(model, ((layer, "none"),))
        return lambda images: np.concatenate(
            [
                self.project_gradients(gradients, layer, pooling)
                for (gradients,) in self._iterate_gradients(adapter, images)
            ]
        )

    def project_gradients(self, gradients: np.ndarray, layer: str, pooling: str) -> np.ndarray:
        """Compute `maps` from gradients that are already known.

        Args:
            gradients: Of each class's logit at `layer`, of shape (image_count, class_count, ...).
            layer: The name of a convolutional layer at which vectors were fitted.
            pooling: The pooling of those vectors: "avg", "max" or "none".

        Returns:
            The result of `maps`.

        Raises:
            InputError: `layer` has no spatial axes.
        """
        if gradients.ndim < 4:
            raise InputError(f"Layer {layer!r} has no spatial axes. Use a convolutional layer.")
        vectors = self.directions[layer, pooling]
        if pooling == "none":
            spatial_vectors = vectors.reshape(-1, *gradients.shape[2:])
        elif layer in self.token_layouts:
            spatial_vectors = self.token_layouts[layer].expand_vectors(vectors, gradients.shape[2])
        else:
            return np.moveaxis(gradients @ vectors.T, -1, 1)
        return np.einsum("ik...d,c...d->ick...", gradients, spatial_vectors)

    def tabulate(self, rows: Sequence[int], values: np.ndarray) -> pd.DataFrame:
        """Convert an array of sensitivities to a long-format table.

        Args:
            rows: Each image's value in the `row` column.
            values: Shape (site_count, image_count, class_count, concept_count).

        Returns:
            A table with the columns of `Attribution.sensitivities`.
        """
        return build_long_table(
            {"row": rows, "site": list(self.directions)}
            | {"concept": self.concepts, "label": self.classes},
            {
                "sensitivity": values.transpose(1, 0, 3, 2),
                "encoded": np.array(list(self.encoded.values()))[..., None],
            },
        )

    def _get_adapter(self, model: Model, sites: tuple[Site, ...]) -> ModelAdapter:
        if hash_weights(model) != self.fingerprint:
            raise InputError(
                "`model` has other weights than the model that these concept vectors were fitted "
                "to. Pass that model, or refit the vectors."
            )
        if sites not in self._probes or self._probes[sites].model is not model:
            self._probes[sites] = create_adapter(model, sites, self.outputs)
        return self._probes[sites]

    def _iterate_gradients(self, adapter: ModelAdapter, images: Any) -> Iterator[list[np.ndarray]]:
        """Yield each chunk's gradients, for each site of shape (image_count, class_count, ...)."""
        pooler, result = TokenPooler(adapter, self.token_layouts), None
        for batch, _ in iterate_batches(images):
            for chunk in iterate_chunks(batch, range(len(batch))):
                result = pooler.run_batch(chunk, with_gradients=True)
                yield [gradients[:, : len(self.classes), 0] for gradients in result.gradients]
        if result is None:
            raise InputError("`images` must contain at least one image; received no images.")
