"""How far an int8 vessel U-Net moves the measures, in standard deviations between photographs.

    python benchmarks/quantisation.py PHOTO...

Every sixth photograph also calibrates the quantisation, which favours it.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time
from timeit import repeat

import numpy as np
import pandas as pd
from onnxruntime import quantization

from ropml.images import read_photo
from ropml.inference.measurement import measure_features
from ropml.inference.vessel_maps import VesselMap
from ropml.measures import DEFAULT_CONCEPTS, MAJOR_CONCEPTS
from ropml.onnx_conversion import INPUT_NAME
from ropml.onnx_networks import OnnxNetwork
from ropml.segmentation import Segmenter


class RecordingNetwork(OnnxNetwork):
    def __init__(self, graph):
        super().__init__(graph)
        self.batches = []

    def compute_outputs(self, batch):
        self.batches.append(np.float32(batch))
        return super().compute_outputs(batch)


class BatchReader(quantization.CalibrationDataReader):
    def __init__(self, batches):
        self.feeds = ({INPUT_NAME: batch} for batch in batches)

    def get_next(self):
        return next(self.feeds, None)


def quantise_network(graph, batches):
    with TemporaryDirectory() as directory:
        source, folded, target = (Path(directory, f"{name}.onnx") for name in "abc")
        source.write_bytes(graph)
        quantization.quant_pre_process(source, folded, skip_symbolic_shape=True)
        quantization.quantize_static(
            folded,
            target,
            BatchReader(batches),
            per_channel=True,
            reduce_range=True,  # AVX2's integer products would saturate
            activation_type=quantization.QuantType.QUInt8,
        )
        return OnnxNetwork(target.read_bytes())


def measure_photos(segmenter, photo_paths):
    segmentations = map(segmenter.segment_in_working_frame, map(read_photo, photo_paths))
    results = map(measure_features, map(VesselMap.from_segmentation, segmentations))
    return pd.DataFrame({"problem": result.problem, **result.features} for result in results)


def main(photo_paths):
    segmenter = Segmenter()
    original, disc_network = segmenter._networks
    recorder = RecordingNetwork(original.graph)
    segmenter._networks = recorder, disc_network
    expected = measure_photos(segmenter, photo_paths)
    quantised = quantise_network(original.graph, recorder.batches[::6])
    segmenter._networks = quantised, disc_network
    actual = measure_photos(segmenter, photo_paths)
    float_seconds, int_seconds = (
        min(
            repeat(
                lambda network=network: network(recorder.batches[0]), number=1, timer=process_time
            )
        )
        for network in (original, quantised)
    )
    print(f"int8 takes {int_seconds / float_seconds:.2f} of the time")
    print(f"{sum(actual.problem != expected.problem)} of {len(actual)} change their `problem`")
    names = [*MAJOR_CONCEPTS, *DEFAULT_CONCEPTS]
    changes = (actual[names] - expected[names]).abs() / expected[names].std()
    print(changes.agg(["median", "max"]).T.round(2))


if __name__ == "__main__":
    main(list(map(Path, sys.argv[1:])))
