"""How often `ropml explain` infers a model's preprocessing and class order, or asks for an option.

Each model is a linear probe on ImageNet Inception-V1's early layers, fitted to synthetic retinas
and wrapped to take one of the usual scalings. Only the labels reveal which one.
"""

import argparse
from collections import Counter
from functools import cache
from itertools import product

import keras
import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ropml
from ropml.images import quantize_to_uint8
from ropml.inference.external_model.label_check import LabelChecker
from ropml.inference.external_model.preprocessing import (
    SCALINGS,
    VESSEL_MAP,
    InputShape,
    Preprocessing,
    parse_scaling,
)
from ropml.inference.external_model.settings import ModelSettings
from ropml.segmentation import load_segmenter
from ropml.synthetic import draw_retina

CLASSES = ["normal", "pre-plus", "plus"]
SHAPE = InputShape(128, 128, 3, is_channels_first=False)
TRAIN_COUNT, TEST_COUNT = 60, 45

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", help="inception-v1-9.onnx")
    inception = ropml.inception_v1(parser.parse_args().weights)
    layers = [inception.get_layer(name) for name in ("centre", "pad", "conv1", "pool1", "norm1")]
    layers += [inception.get_layer(name) for name in ("conv2_reduce", "conv2")]
    backbone = keras.Sequential([*layers, keras.layers.GlobalAveragePooling2D()])

    labels = np.arange(TRAIN_COUNT + TEST_COUNT) % 3
    severities = (labels + np.random.default_rng(0).uniform(0.2, 0.8, len(labels))) / 3
    photos = [draw_retina(value, value, seed).photo for seed, value in enumerate(severities)]
    segmentations = map(load_segmenter().segment_in_working_frame, photos)
    maps = [quantize_to_uint8(segmentation.vessels) for segmentation in segmentations]
    sample = pd.DataFrame({"label": np.take(CLASSES, labels[TRAIN_COUNT:])}).assign(
        patient=range(TEST_COUNT)
    )

    @cache
    def compute_features(candidate, scaling, rows):
        """Feed the `candidate` preprocessing to a backbone that expects `scaling`."""
        sources = maps if candidate.input == VESSEL_MAP else photos
        images = np.stack([candidate.resize_image(sources[row], SHAPE) for row in rows])
        mean, deviation = parse_scaling(scaling, 3)
        pixels = candidate.scale_images(images, SHAPE) * deviation + mean
        return backbone.predict(pixels[..., ::-1] if scaling == "caffe" else pixels, verbose=0)

    train_rows, test_rows = range(TRAIN_COUNT), range(TRAIN_COUNT, len(labels))
    outcomes = Counter()
    for input, scaling in product(("photo", VESSEL_MAP), SCALINGS):
        truth = Preprocessing(input, scaling, "bgr" if scaling == "caffe" else "rgb")
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(compute_features(truth, scaling, train_rows), labels[:TRAIN_COUNT])
        # An offset of the logits stands for the loss of calibration on another hospital's images.
        for offset, order in ((0, [0, 1, 2]), (0, [2, 0, 1]), (4, [0, 2, 1]), (-4, [1, 2, 0])):

            def predict_candidates(candidates, probe=probe, case=(scaling, offset, order)):
                scaling, offset, order = case
                features = (compute_features(other, scaling, test_rows) for other in candidates)
                shift = offset * np.array([-1, 0, 1])
                return [(probe.decision_function(x) + shift)[:, order] for x in features]

            checker = LabelChecker(ModelSettings(), predict_candidates, sample, CLASSES)
            try:
                check = checker.check_model(SHAPE.channel_count, searches_alternatives=True)
            except ropml.InputError as error:
                outcome = "asked"
                print(input, scaling, offset, str(error).split(". ")[0])
            else:
                expected = truth, np.take(CLASSES, order).tolist()
                outcome = "right" if (check.preprocessing, check.outputs) == expected else "wrong"
            outcomes["shifted" if offset else "calibrated", outcome] += 1
    print(dict(outcomes))
