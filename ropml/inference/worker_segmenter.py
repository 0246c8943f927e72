"""The segmenter of a stage, whose tasks may run on machines with other devices."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ropml.inference.vessel_maps import SEGMENTER_FILE_NAME
from ropml.runtime.processor import query_gpu
from ropml.segmentation import Segmenter


class WorkerSegmenter(Segmenter):
    """Runs on a GPU if this machine has one. Unpickling selects the device again."""

    def __init__(self, weights: Path) -> None:
        super().__init__(weights, use_keras=bool(query_gpu().free_bytes))
        self._archive = weights.read_bytes()

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_archive, (self._archive,)


def _load_archive(archive: bytes) -> WorkerSegmenter:
    """Load a .keras file's content, since a remote worker cannot read the study directory."""
    with TemporaryDirectory() as directory:
        (path := Path(directory, SEGMENTER_FILE_NAME)).write_bytes(archive)
        return WorkerSegmenter(path)
