"""Train the disc network, and save it together with the vessel network."""

from typing import TYPE_CHECKING

import numpy as np

from ropml.onnx_conversion import call_with_tensorflow
from ropml.onnx_networks import embed_graphs
from ropml.runtime.process import import_keras
from ropml.segmentation import patches
from ropml.segmentation.contrast import build_disc_input, downsample_to_coarse
from ropml.segmentation.degradations import degrade_patch
from ropml.segmentation.graphs import convert_networks
from ropml.segmentation.maps import compute_vessel_maps
from ropml.stages.segmenter import VESSELS, WEIGHTS
from ropml.stages.segmenter.prepare import load_example
from ropml.stages.segmenter.train import SegmenterTrainSettings, select_training_rows, train_network
from ropml.study.settings import read_section

if TYPE_CHECKING:
    import keras

DEGRADED_COPY_COUNT = 2


def run() -> None:
    import_keras()
    import keras

    from ropml.segmentation.network import build_disc_network, save_networks

    settings = read_section("disc", SegmenterTrainSettings)
    rows = select_training_rows(settings, "disc")
    vessel_network = keras.saving.load_model(VESSELS)
    examples = {
        example_index: build_disc_examples(example_index, vessel_network)
        for example_index in rows.index
    }

    def sample_patch(example_index: int, rng: np.random.Generator) -> np.ndarray:
        versions = examples[example_index]
        return patches.sample_disc_patch(versions[rng.integers(len(versions))], rng)

    disc_network = train_network(
        build_disc_network,
        sample_patch,
        rows,
        settings,
        [w.tobytes() for w in vessel_network.get_weights()],
    )
    save_networks(vessel_network, disc_network, WEIGHTS)
    embed_graphs(WEIGHTS, call_with_tensorflow(convert_networks, WEIGHTS))


def build_disc_examples(example_index: int, vessel_network: "keras.Model") -> list[np.ndarray]:
    """Return the network's input and labels for a photograph and for its degraded copies."""
    photo, mask, _, retina_mask = load_example(example_index)
    rng = np.random.default_rng(example_index)
    copies = [degrade_patch(photo.astype(np.float32), rng) for _ in range(DEGRADED_COPY_COUNT)]
    photos = [version * retina_mask[..., None] for version in (photo, *copies)]
    maps = compute_vessel_maps(vessel_network, photos, [retina_mask] * len(photos))
    target = downsample_to_coarse(mask)
    return [
        np.dstack([build_disc_input(version, retina_mask, coverage), target, np.ones_like(target)])
        for version, (coverage, _) in zip(photos, maps, strict=True)
    ]
