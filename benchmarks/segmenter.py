"""The segmenter's speed, and the agreement of its widths with the photograph's intensity profiles.

    python benchmarks/segmenter.py [PHOTO...] [--peers PYTHON]

Without PHOTO, it uses synthetic photographs. PYTHON has VascX installed, as for features.py.
"""

import argparse
import os
from itertools import starmap
from time import process_time

import cv2
import numpy as np
import pandas as pd
from features import run_peers
from scipy.ndimage import map_coordinates
from skimage.feature import structure_tensor
from skimage.filters import sato
from skimage.morphology import skeletonize

from ropml import vessel_features
from ropml.images import read_photo
from ropml.inference.measurement import measure_features
from ropml.inference.photo_measures import measure_photo_row
from ropml.inference.vessel_maps import VesselMap
from ropml.onnx_networks import OnnxNetwork
from ropml.segmentation import BUNDLED_WEIGHTS, WORKING_SIZE, Segmenter
from ropml.segmentation.graphs import read_graphs
from ropml.segmentation.maps import STRIDE
from ropml.synthetic import draw_retina

SAMPLE_SPACING = 0.25
PROFILE_OFFSETS = np.arange(-9, 9 + SAMPLE_SPACING, SAMPLE_SPACING)


def time_per_item(function, items):
    """Return the CPU seconds per item after warm-up. As in a study, results are not retained."""
    for item in items[:2]:
        function(item)
    start = process_time()
    for item in items:
        function(item)
    return (process_time() - start) / len(items)


def sample_cross_sections(photo, vessels):
    """Return the map's width and the green profile at centreline points with no adjacent vessel."""
    y, x = np.nonzero(skeletonize(vessels > 0.5))
    yy, xy, xx = (part[y, x] for part in structure_tensor(vessels, 2, order="rc"))
    normal = np.arctan2(2 * xy, xx - yy)[:, None] / 2
    coordinates = [
        y[:, None] + PROFILE_OFFSETS * np.sin(normal),
        x[:, None] + PROFILE_OFFSETS * np.cos(normal),
    ]
    inside = map_coordinates(vessels, coordinates, order=1) > 0.5
    green = map_coordinates(photo[..., 1].astype(float), coordinates, order=1)
    is_isolated = (np.diff(inside).sum(axis=1) == 2) & (green.min(axis=1) > 0)
    return SAMPLE_SPACING * inside[is_isolated].sum(axis=1), green[is_isolated]


def compare_widths(pairs):
    """Print map widths against the profile's full width at half maximum, which needs no mask."""
    widths, profiles = map(np.concatenate, zip(*starmap(sample_cross_sections, pairs), strict=True))
    for width in range(2, 7):
        in_bin = np.abs(widths - width) < 0.5
        if in_bin.sum() >= 200:
            profile = profiles[in_bin].mean(axis=0)
            depth = profile[[0, -1]].mean() - profile
            fwhm = SAMPLE_SPACING * (depth > depth.max() / 2).sum()
            print(f"map {width} px: photograph {fwhm:.2f} px at half depth ({in_bin.sum()} points)")


def time_steps(segmenter, photos, sources):
    """Return the CPU seconds per photograph of each path, each a superset of the one before."""

    def compute_features(photo):
        result = segmenter.segment_in_working_frame(photo)
        if not result.problem:
            vessel_features(result.vessels, result.disc, result.disc_diameter)

    def compute_all_measures(photo):
        measure_features(VesselMap.from_segmentation(segmenter.segment_in_working_frame(photo)))

    return {
        "segmenting": time_per_item(segmenter.segment_in_working_frame, photos),
        "and the 143 features": time_per_item(compute_features, photos),
        "and the major vessels": time_per_item(compute_all_measures, photos),
        "and decoding and de-identification": time_per_item(measure_photo_row, sources),
    }


def time_vessel_network(segmentations):
    """Return the vessel U-Net's CPU seconds per photograph, without any other step."""
    network = OnnxNetwork(read_graphs(BUNDLED_WEIGHTS)["vessels"])
    row_counts = [result.frame.retina_mask.any(axis=1).sum() for result in segmentations]
    shapes = [(1, -(-count // STRIDE) * STRIDE, WORKING_SIZE, 3) for count in row_counts]
    return time_per_item(lambda shape: network(np.zeros(shape, np.float32)), shapes)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="*")
    parser.add_argument("--peers")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"  # ONNX Runtime's threads
    cv2.setNumThreads(1)
    sources = options.photos or [draw_retina(0.5, seed / 20, seed).photo for seed in range(20)]
    photos = list(map(read_photo, sources))
    segmenter = Segmenter()
    results = list(map(segmenter.segment_in_working_frame, photos))
    # Only gradable photographs are timed, since the others skip the measures.
    indices = [
        index
        for index, result in enumerate(results)
        if not VesselMap.from_segmentation(result).problem
    ]
    sources, photos, results = ([items[i] for i in indices] for items in (sources, photos, results))
    seconds = {"the vessel U-Net alone": time_vessel_network(results)}
    seconds |= time_steps(segmenter, photos, sources)
    baseline_seconds = {
        "a Sato filter": time_per_item(lambda p: sato(p[..., 1], sigmas=(1, 2, 3)), photos[:3])
    }
    masks = [result.to_photo_frame(result.frame.shape).vessels for result in results]
    baseline_seconds |= {
        name: rows[:, 3].mean() for name, rows in run_peers(options.peers, masks).items()
    }
    table = pd.DataFrame({"CPU s": seconds})
    for name, baseline in baseline_seconds.items():
        table[f"/ {name} ({baseline:.3f} s)"] = table["CPU s"] / baseline
    print(f"{len(photos)} gradable photographs\n{table.round(3).to_string()}")
    compare_widths([(result.photo, result.vessels) for result in results])


if __name__ == "__main__":
    main()
