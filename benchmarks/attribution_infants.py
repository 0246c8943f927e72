"""R² of the default concepts in Inception-V1's ImageNet layers, on HVDROPDB's infants."""

import argparse
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import ropml
from ropml.classifier.architecture import INCEPTION, INCEPTION_PROBE_LAYERS
from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.classifier.inputs import InputSpec, to_network_batch
from ropml.classifier.registry import build_network
from ropml.images import read_photo
from ropml.measures import DEFAULT_CONCEPTS
from ropml.segmentation.segmenter import Segmenter
from ropml.segmentation.splitting import compute_view_signature, find_groups

FOLD_COUNT = 4


def measure_photos(paths):
    """Return each gradable photograph's network input, concepts, camera and duplicate group."""
    maps, rows, signatures = [], [], []
    for path, segmentation in zip(
        paths, map(Segmenter().segment_in_working_frame, map(read_photo, paths)), strict=True
    ):
        if segmentation.problem:
            continue
        vessels = cv2.convertScaleAbs(segmentation.vessels, alpha=255)
        features = ropml.vessel_features(
            vessels / 255, segmentation.disc, segmentation.disc_diameter
        )
        rows.append({**features[list(DEFAULT_CONCEPTS)], "is_neo": "Neo" in path.parent.name})
        maps.append(InputSpec().prepare(vessels))
        signatures.append(
            compute_view_signature(segmentation.photo, segmentation.frame.retina_mask)
        )
    groups = find_groups(np.array(signatures), np.arange(len(maps)))
    return np.stack(maps), pd.DataFrame(rows), groups


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="inception-v1-9.onnx")
    parser.add_argument("photographs", type=Path, help="the directory with HVDROPDB-BV and -OD")
    options = parser.parse_args()
    paths = sorted(options.photographs.glob("*/*_images/*"))
    maps, table, groups = measure_photos(paths)
    print(f"{len(maps)} of {len(paths)} photographs are gradable, in {groups.max() + 1} groups")
    concepts = table[list(DEFAULT_CONCEPTS)]
    print("R² of the camera alone:", (concepts.corrwith(table.is_neo) ** 2).round(2).to_dict())

    # There are no grades, and R² needs none: the head is random and the labels are all 0.
    model, labels = build_network(INCEPTION, read_onnx(options.weights), 2, seed=0), 0 * groups
    folds = np.random.default_rng(0).permutation(groups.max() + 1)[groups] % FOLD_COUNT
    r2 = pd.concat(
        ropml.attribute(
            model, to_network_batch(maps), concepts, INCEPTION_PROBE_LAYERS, labels, test, groups
        ).r2
        for test in np.equal.outer(range(FOLD_COUNT), folds)
    )
    print(f"R² on test photographs, the mean of {FOLD_COUNT} folds:")
    print(r2.pivot_table("r2", ["pooling", "concept"], "layer", sort=False).round(2).to_string())
    median_std = r2.groupby(["layer", "pooling", "concept"]).r2.std().median()
    print(f"Median standard deviation between folds: {median_std:.2f}")
