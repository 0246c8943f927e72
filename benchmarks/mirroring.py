"""How far a study's severity score moves when a real photograph is mirrored.

    python benchmarks/mirroring.py STUDY

The study's trained models are applied under each combination of the two settings.
"""

import json
import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from real_photos import DATA_DIRECTORY

from ropml.images import read_photo
from ropml.inference.predictor import Predictor
from ropml.study import paths

PHOTO_COUNT = 12
JPEG_QUALITY = 95


def load_predictor(study: Path, copy: Path, is_equivariant: bool, count: int) -> Predictor:
    shutil.copytree(study / "model", copy / "model", dirs_exist_ok=True)
    card_path, sidecar_path = copy / paths.MODEL_CARD, copy / paths.SEGMENTER / "segmenter.json"
    card, sidecar = json.loads(card_path.read_bytes()), json.loads(sidecar_path.read_bytes())
    card_path.write_text(json.dumps(card | {"format": 3, "test_time_augmentations": count}))
    sidecar["views"]["mirror_equivariant"] = is_equivariant
    sidecar_path.write_text(json.dumps(sidecar))
    return Predictor(copy, uses_masks=False)


def compute_severity(predictor: Predictor, photo: np.ndarray) -> float:
    result = predictor.predict_case(np.ascontiguousarray(photo), allow_out_of_distribution=True)
    return result.classification.severity if result.classification else np.nan


def compress_photo(photo: np.ndarray) -> np.ndarray:
    _, content = cv2.imencode(".jpg", photo[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return cv2.imdecode(content, cv2.IMREAD_COLOR_RGB)


def print_changes(label: str, changes: np.ndarray) -> None:
    changes = abs(changes[np.isfinite(changes)])
    print(f"{label}: mean {changes.mean():.2g}, max {changes.max():.2g}, n={len(changes)}")


def main() -> None:
    photo_paths = sorted(DATA_DIRECTORY.glob("hvdropdb/HVDROPDB-OD/*_images/*"))
    photos = [read_photo(path) for path in photo_paths[:: len(photo_paths) // PHOTO_COUNT]]
    photos = photos[:PHOTO_COUNT]
    for is_equivariant, count in ((False, 1), (False, 2), (True, 2)):
        with TemporaryDirectory() as directory:
            predictor = load_predictor(Path(sys.argv[1]), Path(directory), is_equivariant, count)
            scores = np.array([compute_severity(predictor, photo) for photo in photos])
            label = f"mirror_equivariant={is_equivariant}, test_time_augmentations={count}"
            copies = {"mirrored": [photo[:, ::-1] for photo in photos]}
            if is_equivariant:
                copies["mirrored and saved as JPEG"] = list(map(compress_photo, copies["mirrored"]))
                copies["only saved as JPEG"] = list(map(compress_photo, photos))
            for name, variants in copies.items():
                changes = scores - [compute_severity(predictor, photo) for photo in variants]
                print_changes(f"{label}, {name}", changes)


if __name__ == "__main__":
    main()
