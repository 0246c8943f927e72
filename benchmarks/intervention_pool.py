"""The cached part of intervention_planted.py: planted photographs, edited, as frozen features.

Every version passes through the bundled U-Net and the lower half of Inception-V1. A model is a head
on those features, so one pool serves any number of models. Only the heads for the square stamp read
the photograph instead of its map.
"""

from functools import cache, partial

import keras
import numpy as np
import pandas as pd
from planted_signs import plant_signs, resize_photo
from real_photos import list_development_paths, list_held_out_paths
from scipy.special import ndtr

import ropml
from ropml.classifier.inputs import InputSpec, to_network_batch
from ropml.images import read_photo
from ropml.inference.edited_responses import (
    MEASURES,
    ModelPipeline,
    SegmentedPhoto,
    collect_responses,
    measure_signs,
)
from ropml.inference.vessel_mapper import VesselMapper
from ropml.inference.vessel_maps import VesselMap
from ropml.inference.view_policy import ViewPolicy
from ropml.intervention import MeasureRange
from ropml.segmentation import load_segmenter

LAYERS = ("mixed_3b", "mixed_4c")
TRAINING_COPIES, STAMPED_COPIES, MEASURED_COPIES = 9, 2, 3  # of each background
# The heads for the signs share the ring's training set. The square is learned from fewer copies.
COPY_INDICES = {"ring": range(TRAINING_COPIES + STAMPED_COPIES), "square": (0, 1, TRAINING_COPIES)}
DEVELOPMENT_STRIDE = 3  # every third training background is a test background in development
TOP_THIRD = 0.43  # of a standard normal distribution


@cache
def load_backgrounds(is_held_out):
    """Return (photo, vessel map, retina mask) for HVDROPDB's gradable photographs of one set."""
    backgrounds = []
    for path in list_held_out_paths() if is_held_out else list_development_paths():
        if "hvdropdb" in path.parts:
            photo = resize_photo(read_photo(path))
            result = load_segmenter().segment_in_working_frame(photo)
            if not result.problem:
                retina_mask = result.frame.to_photo(np.float32(result.frame.retina_mask)) > 0.5
                backgrounds.append((photo, result.frame.to_photo(result.vessels), retina_mask))
    return backgrounds


@cache
def load_feature_network(weights):
    inception = ropml.inception_v1(weights)
    pooled = [keras.ops.mean(inception.get_layer(name).output, (1, 2)) for name in LAYERS]
    return keras.Model(inception.input, keras.ops.concatenate(pooled, 1))


def compute_features(weights, images):
    """Return the features of vessel maps or of photographs."""
    inputs = np.stack([InputSpec().prepare(image) for image in images])
    return load_feature_network(weights).predict_on_batch(to_network_batch(inputs))


def segment_photo(pixels):
    result = load_segmenter().segment_in_working_frame(pixels)
    vessel_map = VesselMap.from_segmentation(result, require_posterior_pole=False)
    return SegmentedPhoto(pixels, result.frame, vessel_map)


def build_training_set(weights, stamp):
    """Return photographs whose signs and stamp are independent, and their features."""
    rng, rows, features = np.random.default_rng(0), [], []
    for patient, background in enumerate(load_backgrounds(False)):
        for copy in COPY_INDICES[stamp]:
            levels, is_stamped = rng.random(2), copy >= TRAINING_COPIES
            photo = plant_signs(*background, *levels, is_stamped and stamp, rng)
            vessel_map = segment_photo(photo).vessel_map
            image = photo if stamp == "square" else vessel_map.pixels
            features.extend(compute_features(weights, [image]))
            is_measured = copy < MEASURED_COPIES or copy == TRAINING_COPIES
            rows.append(
                describe_planting(patient, levels, is_stamped)
                | (measure_signs(vessel_map) if is_measured else {})
            )
    return pd.DataFrame(rows), np.array(features)


def describe_planting(patient, levels, is_stamped):
    names = ("patient", "planted_tortuosity", "planted_dilation", "is_stamped")
    return dict(zip(names, (patient, *levels, is_stamped), strict=True))


def build_test_pool(weights, correlation, stamp, is_development):
    """Plant correlated signs, and edit as a study's stage does.

    The third with the most severe signs gets any `stamp`, so that both go with it.

    Returns:
        The results of `collect_responses`, with features for outputs, and the measures' ranges.
    """
    rng = np.random.default_rng([1 + is_development, round(100 * correlation), bool(stamp)])
    backgrounds = list(enumerate(load_backgrounds(not is_development)))
    backgrounds = backgrounds[:: DEVELOPMENT_STRIDE if is_development else 1]
    covariance, photos, rows = [[1, correlation], [correlation, 1]], [], []
    for patient, background in backgrounds:
        scores = rng.multivariate_normal([0, 0], covariance)
        is_stamped = bool(stamp) and scores.sum() / np.sqrt(2 + 2 * correlation) > TOP_THIRD
        photos.append(
            segment_photo(plant_signs(*background, *ndtr(scores), is_stamped and stamp, rng))
        )
        row = describe_planting(patient, ndtr(scores), is_stamped)
        rows.append({"photo": len(rows), **row, **measure_signs(photos[-1].vessel_map)})
    table = pd.DataFrame(rows)
    table = table.reindex(columns=table.columns.union(MEASURES, sort=False))
    ranges = {name: MeasureRange.from_values(table[name]) for name in MEASURES}
    pipeline = ModelPipeline(
        VesselMapper(load_segmenter(), ViewPolicy(False, require_posterior_pole=False)).map_edit,
        partial(compute_features, weights),
        None if stamp == "square" else InputSpec(),
    )
    indices = np.flatnonzero(table["problem"] == "").tolist()
    table, edits, features = collect_responses(
        pipeline, photos.__getitem__, table, indices, ranges, 0, seed=0
    )
    return table, edits, np.array(features), ranges
