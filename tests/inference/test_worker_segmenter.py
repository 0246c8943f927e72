"""The device of a stage's segmenter, here and on a remote worker."""

import pickle
import shutil

import numpy as np

from ropml.inference import worker_segmenter
from ropml.inference.worker_segmenter import WorkerSegmenter
from ropml.runtime.processor import GpuProperties
from ropml.segmentation import BUNDLED_WEIGHTS
from ropml.synthetic import draw_retina


def test_unpickling_selects_the_workers_device_without_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_segmenter, "query_gpu", lambda: GpuProperties(0, 0.0))
    path = tmp_path / "segmenter.keras"
    segmenter = WorkerSegmenter(shutil.copyfile(BUNDLED_WEIGHTS, path))
    path.unlink()
    monkeypatch.setattr(worker_segmenter, "query_gpu", lambda: GpuProperties(2**30, 9.0))
    remote_segmenter = pickle.loads(pickle.dumps(segmenter))
    assert [type(item._networks[0]).__name__ for item in (segmenter, remote_segmenter)] == [
        "OnnxNetwork",
        "Functional",
    ]
    photo = draw_retina(0.5, 0.5, seed=0).photo
    assert np.abs(remote_segmenter(photo).vessels - segmenter(photo).vessels).mean() < 1e-5
