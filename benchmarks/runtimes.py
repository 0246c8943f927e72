"""Time TensorFlow, ONNX Runtime and OpenVINO on ropml's networks, with one thread each.

    python benchmarks/runtimes.py

OpenVINO is not a dependency: install it with `pip install --no-deps openvino`, which omits its
telemetry. The runtimes alternate, and each time is the shortest of its rounds.
"""

import os
import subprocess
import sys
from functools import partial
from time import perf_counter

import numpy as np

from ropml.onnx_conversion import convert_model
from ropml.onnx_networks import OnnxNetwork
from ropml.runtime.process import import_keras, prepare_environment
from ropml.segmentation import BUNDLED_WEIGHTS

ROUND_COUNT = 12


def time_call(function):
    start = perf_counter()
    result = function()
    return perf_counter() - start, result


def build_networks():
    """Return each network, with the shape of the batch on which ropml calls it."""
    import keras

    from ropml.classifier.backbones.inception import inception_v1
    from ropml.classifier.freezing import select_last_frozen_layer
    from ropml.segmentation.network import load_networks

    vessels, disc = load_networks(BUNDLED_WEIGHTS)
    classifier = inception_v1(classes=3)
    frozen = keras.Model(classifier.inputs[0], select_last_frozen_layer(classifier, "auto").output)
    return {
        "vessel U-Net": (vessels, (1, 480, 640, 3)),
        "disc U-Net": (disc, (1, 160, 160, 4)),
        "classifier": (classifier, (1, 224, 224, 3)),
        "frozen layers": (frozen, (8, 224, 224, 3)),
    }


def load_openvino(graph):
    import openvino

    core = openvino.Core()
    options = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = core.compile_model(core.read_model(graph), "CPU", options)
    return lambda batch: compiled(batch)[0]


def compare_runtimes(name, model, shape):
    graph = convert_model(model).SerializeToString()
    batch = np.random.default_rng(0).random(shape, np.float32)
    expected = model.predict_on_batch(batch)
    load_seconds, networks = {"TensorFlow": np.nan}, {"TensorFlow": model.predict_on_batch}
    for runtime, load in (("ONNX Runtime", OnnxNetwork), ("OpenVINO", load_openvino)):
        load_seconds[runtime], networks[runtime] = time_call(partial(load, graph))
    seconds = [
        [time_call(partial(network, batch))[0] for network in networks.values()]
        for _ in range(ROUND_COUNT)
    ]
    for (runtime, network), shortest in zip(networks.items(), np.min(seconds, axis=0), strict=True):
        print(
            f"{name}, {runtime}: {1000 * shortest / len(batch):.1f} ms per image, loaded in "
            f"{load_seconds[runtime]:.2f} s, error {abs(network(batch) - expected).max():.0e}"
        )


if __name__ == "__main__":
    os.environ.update(OMP_NUM_THREADS="1", TF_NUM_INTRAOP_THREADS="1", TF_NUM_INTEROP_THREADS="1")
    prepare_environment()
    for module in ("tensorflow", "onnxruntime", "openvino"):
        command = [sys.executable, "-c", f"import {module}"]
        seconds, _ = time_call(partial(subprocess.run, command, check=True, capture_output=True))
        print(f"import {module}: {seconds:.2f} s")
    import_keras()
    for name, (model, shape) in build_networks().items():
        compare_runtimes(name, model, shape)
