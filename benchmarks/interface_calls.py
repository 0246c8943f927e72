"""Time the public Python API and the floors for interfaces.py, on a directory of photographs.

Prints JSON. A floor is the time per photograph, in seconds, of the minimum work for a feature.
"""

import json
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from skimage.morphology import skeletonize

import ropml
from ropml.classifier.architecture import INCEPTION_PROBE_LAYERS
from ropml.classifier.inputs import InputSpec, iterate_batches, to_network_batch
from ropml.images import quantize_to_uint8
from ropml.measures import DEFAULT_CONCEPTS
from ropml.runtime.process import import_keras, prepare_environment
from ropml.segmentation import BUNDLED_WEIGHTS

MAX_IMAGES = 500


def time_twice(function):
    """Return the result of `function`, and the seconds of its first and second call."""
    seconds = []
    for _ in range(2):
        start = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - start)
    return result, *seconds


def main(photo_paths: list[Path]) -> None:
    prepare_environment()
    import_keras()
    import keras

    from ropml.segmentation.network import load_networks

    calls, floors, image_count = {}, {}, len(photo_paths)

    def time_call(name, floor_name, function):
        result, cold_seconds, warm_seconds = time_twice(function)
        calls[name] = (image_count, cold_seconds, warm_seconds, floor_name)
        return result

    def time_floor(name, function, items):
        floors[name] = time_twice(lambda: [function(item) for item in items])[2] / image_count

    maps = time_call(
        "ropml.segment", "u-net", lambda: [ropml.segment(path).vessels for path in photo_paths]
    )
    rows = time_call(
        "ropml.vessel_features", "skeleton", lambda: list(map(ropml.vessel_features, maps))
    )
    concepts = pd.DataFrame(rows)[list(DEFAULT_CONCEPTS)].reset_index(drop=True)
    labels = pd.qcut(concepts["cti_median"], 3, labels=False).to_numpy()
    images = to_network_batch(
        np.stack([InputSpec().prepare(quantize_to_uint8(vessel_map)) for vessel_map in maps])
    )
    model, is_test = ropml.inception_v1(classes=3), np.arange(image_count) % 4 == 0
    time_call(
        "ropml.attribute",
        "forward pass",
        lambda: ropml.attribute(model, images, concepts, INCEPTION_PROBE_LAYERS, labels, is_test),
    )
    network = ropml.MonotonicClassifier(dict.fromkeys(concepts, 1), ordered=True)
    time_call("MonotonicClassifier.fit", "a Keras fit", lambda: network.fit(concepts, labels))
    time_call("MonotonicClassifier.explain", "one at a time", lambda: network.explain(concepts))

    def compute_skeleton(vessels):
        mask = vessels > 0.5
        return skeletonize(mask), cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5)

    def fit_keras_model(_):
        """Fit a network of the same size for the same number of steps."""
        layers = [keras.layers.Dense(16, "tanh") for _ in range(2)]
        keras_model = keras.Sequential([*layers, keras.layers.Dense(3, "softmax")])
        keras_model.compile("adam", "sparse_categorical_crossentropy")
        keras_model.fit(concepts.to_numpy(), labels, image_count, network.steps, verbose=0)

    time_floor("a Keras fit", fit_keras_model, [None])
    time_floor(
        "one at a time",
        network.explain,
        [concepts[index : index + 1] for index in range(image_count)],
    )
    unet = load_networks(BUNDLED_WEIGHTS)[0]
    blank = np.zeros((1, *maps[0].shape, unet.input_shape[-1]), np.float32)
    time_floor("decoding", cv2.imread, photo_paths)
    time_floor("recoding", lambda path: cv2.imencode(".png", cv2.imread(path)), photo_paths)
    time_floor("skeleton", compute_skeleton, maps)
    time_floor("u-net", unet.predict_on_batch, [blank] * image_count)
    time_floor("forward pass", model.predict_on_batch, list(iterate_batches(images)))
    floors["u-net and a pass"] = floors["u-net"] + floors["forward pass"]
    # A backward pass costs about a forward one, and there is one for each of three classes.
    floors["u-net and passes"] = floors["u-net"] + 4 * floors["forward pass"]
    print(json.dumps({"calls": calls, "floors": floors}))


if __name__ == "__main__":
    main(sorted(Path(sys.argv[1]).glob("*.png"))[:MAX_IMAGES])
