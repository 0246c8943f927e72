"""The training loop of both networks, with checkpoints from which an interrupted run resumes."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import pandas as pd
from pydantic import Field, NonNegativeFloat
from tqdm import trange

from ropml.errors import InputError
from ropml.files import write_atomically
from ropml.runtime.processor import has_fast_bfloat16
from ropml.runtime.source_dependencies import find_source_dependencies
from ropml.segmentation.bundled_weights import LATEST_NAME, find_bundled_weights
from ropml.settings import Settings
from ropml.stages.segmenter import INDEX, LOSSES, PREPARED
from ropml.study.cache import get_cache_directory
from ropml.study.tables import read_json, write_json

if TYPE_CHECKING:
    import keras

CHECKPOINT_INTERVAL = 500  # steps between checkpoints


class SegmenterTrainSettings(Settings):
    start: str = Field(
        "random",
        description="random, bundled-v2, bundled-v1 (also bundled), or a file to fine-tune.",
    )
    steps: int = Field(ge=0, description="Number of batches. 0 keeps the initial weights.")
    batch_size: int = Field(8, ge=1, description="Patches per batch. A vessel patch has two views.")
    learning_rate: float = Field(0.002, gt=0, description="Peak of the cosine decay schedule.")
    shares: dict[str, NonNegativeFloat] = Field(
        {}, description="Relative sampling weight of each source. The default weight is 1."
    )
    precision: Literal["auto", "float32", "mixed_bfloat16"] = Field(
        "float32", description="`auto` is `mixed_bfloat16` on a CPU that has it, else `float32`."
    )
    seed: int = Field(0, ge=0, description="Seed of the initial weights and the patches.")


def select_training_rows(settings: SegmenterTrainSettings, *kinds: str) -> pd.DataFrame:
    """Return the training rows of these `kinds`, each with its sampling `probability`."""
    table = pd.read_csv(INDEX, index_col="number", dtype={"source": str})
    table = table[table.kind.isin(kinds)]
    if unknown_sources := sorted(settings.shares.keys() - set(table.source)):
        raise InputError(
            f"params.yaml: shares lists {unknown_sources}, which have no {kinds[0]} masks."
        )
    rows = table[table.split == "train"]
    source_weights = rows.source.map(lambda source: settings.shares.get(source, 1.0)).astype(float)
    probabilities = source_weights / rows.groupby("source").source.transform("size")
    if not probabilities.any() and (settings.steps or settings.start == "random"):
        raise InputError(
            f"params.yaml: no {kinds[0]} masks to train on. Add a source, "
            f"or keep the bundled network with start: {LATEST_NAME} and steps: 0."
        )
    return rows.assign(probability=probabilities / probabilities.sum())[probabilities > 0]


def train_network(
    build_network: Callable[..., "keras.Model"],
    sample_patch: Callable[[int, np.random.Generator], np.ndarray],
    rows: pd.DataFrame,
    settings: SegmenterTrainSettings,
    *cache_key_parts: object,
    is_paired: bool = False,
) -> "keras.Model":
    """Return the trained network in float32, and write its loss curve.

    A checkpoint is resumed only with the same settings, data, code and `cache_key_parts`.
    With `is_paired`, `sample_patch` returns a clean and a degraded view.
    """
    import keras

    from ropml.segmentation.network import compile_network, load_networks

    keras.utils.set_random_seed(settings.seed)
    fastest_precision = "mixed_bfloat16" if has_fast_bfloat16() else "float32"
    network = build_network(
        fastest_precision if settings.precision == "auto" else settings.precision
    )
    if settings.start != "random":
        weights_path = find_bundled_weights(settings.start) or Path(settings.start)
        network.set_weights(
            {n.name: n for n in load_networks(weights_path)}[network.name].get_weights()
        )
        cache_key_parts = (*cache_key_parts, weights_path)
    compile_network(network, settings.learning_rate, settings.steps, is_paired)

    source_paths = find_source_dependencies(sample_patch.__module__)  # the calling stage's code
    cache_directory = get_cache_directory(
        f"train-{network.name}", settings, PREPARED, *cache_key_parts, *source_paths
    )
    checkpoint_path = cache_directory / "last.weights.h5"
    losses_path = cache_directory / "losses.json"
    if checkpoint_path.exists():
        network.load_weights(checkpoint_path)  # includes the optimizer's state and step
    completed_steps = int(network.optimizer.iterations)
    losses = (
        read_json(losses_path)[: -(-completed_steps // CHECKPOINT_INTERVAL)]
        if completed_steps
        else []
    )
    interval_losses = []
    for step in trange(
        completed_steps, settings.steps, initial=completed_steps, total=settings.steps, unit="step"
    ):
        rng = np.random.default_rng([settings.seed, step])  # a resumed run samples the same batches
        example_indices = rng.choice(rows.index, settings.batch_size, p=rows.probability.to_numpy())
        batch = np.concatenate([sample_patch(index, rng) for index in example_indices])
        images, truth = np.split(batch, [network.input_shape[-1]], axis=-1)
        interval_losses.append(float(network.train_on_batch(images, truth)))
        if (step + 1) % CHECKPOINT_INTERVAL == 0 or step + 1 == settings.steps:
            losses.append(float(np.mean(interval_losses)))
            interval_losses.clear()
            if not np.isfinite(losses[-1]):
                raise InputError(
                    f"params.yaml: training diverged with loss {losses[-1]}. "
                    f"Lower {network.name}.learning_rate from {settings.learning_rate}."
                )
            write_json(losses_path, losses)
            with write_atomically(checkpoint_path) as temporary_path:
                network.save_weights(temporary_path)
    write_json(LOSSES[network.name], losses)
    float32_network = build_network()
    float32_network.set_weights(network.get_weights())
    return float32_network
