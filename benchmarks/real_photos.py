"""Real photographs and image helpers for the de-identification and near-duplicate benchmarks."""

import os
import sys
from pathlib import Path

import cv2
import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ropml.cohort.near_duplicates import SignatureStore
from ropml.images import read_photo

DATA_DIRECTORY = Path(os.environ.get("ROPML_SHARED", "../shared")) / "data"
FONT_DIRECTORY = Path(matplotlib.get_data_path()) / "fonts/ttf"
MAX_SMALL_WIDTH = 720
ADULT_PATTERNS = ("chase-db1/*.jpg", "hrf/images/*", "fives/images/*")


def _list_paths(pattern: str) -> list[Path]:
    return sorted(DATA_DIRECTORY.glob(pattern))


def list_development_paths() -> list[Path]:
    """Return HVDROPDB's vessel photographs and the first half of each other set."""
    paths = _list_paths("hvdropdb/HVDROPDB-BV/*_images/*")
    for group in map(_list_paths, ADULT_PATTERNS):
        paths += group[: len(group) // 2]
    return paths


def list_validation_paths() -> list[Path]:
    """Return every fifth development photograph, which the text detector is not fine-tuned on."""
    return list_development_paths()[::5]


def list_held_out_paths() -> list[Path]:
    """Return the other photographs, without copies of development ones or of each other."""
    development_paths = list_development_paths()
    patterns = ("hvdropdb/HVDROPDB-OD/*_images/*", "irop-examples/photos/*", *ADULT_PATTERNS)
    paths = [path for pattern in patterns for path in _list_paths(pattern)]
    paths = [path for path in paths if path not in development_paths]
    paths_by_id = {f"{index:04}": str(path) for index, path in enumerate(development_paths + paths)}
    duplicate_paths = {
        paths_by_id[id] for group in SignatureStore().find_groups(paths_by_id) for id in group[1:]
    }
    return [path for path in paths if str(path) not in duplicate_paths]


def load_photos() -> dict[Path, np.ndarray]:
    """Return the held-out photographs, or with --development on the command line, the others."""
    paths = list_development_paths() if "--development" in sys.argv else list_held_out_paths()
    return {path: read_photo(path) for path in paths}


def get_source_name(path: Path) -> str:
    """Return the camera of an HVDROPDB photograph, and the dataset of any other."""
    dataset = path.relative_to(DATA_DIRECTORY).parts[0]
    if dataset != "hvdropdb":
        return dataset
    return "Neo" if path.parent.name.startswith("Neo") else "RetCam"


def read_small_photo(path: Path) -> np.ndarray:
    """Read a photograph, downsampled to about the working size if it is larger."""
    photo = read_photo(path)
    scale = min(1, MAX_SMALL_WIDTH / photo.shape[1])
    return cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)


def compress_jpeg(photo: np.ndarray, quality: int) -> np.ndarray:
    """Return an RGB image after a JPEG round trip with 4:2:0 chroma subsampling."""
    bgr = cv2.cvtColor(photo, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return cv2.cvtColor(cv2.imdecode(encoded, cv2.IMREAD_COLOR), cv2.COLOR_BGR2RGB)


def render_text(text: str, font: ImageFont.FreeTypeFont, antialias: bool = True) -> np.ndarray:
    """Return the 8-bit opacity of one or more lines of text."""
    *_, right, bottom = ImageDraw.Draw(Image.new("L", (1, 1))).textbbox((2, 2), text, font)
    draw = ImageDraw.Draw(image := Image.new("L", (int(right) + 4, int(bottom) + 4)))
    draw.fontmode = "L" if antialias else "1"
    draw.text((2, 2), text, 255, font)
    return np.asarray(image)
