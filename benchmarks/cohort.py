"""The cost of checking and importing a cohort, in CPU time, and what blanking the surround removes.

python benchmarks/cohort.py [--all]

By default, it times 40 drawn and 40 real photographs as 1600×1200 JPEGs. --all adds the scaling to
50,000 files and the blanked vessels, which take minutes.
"""

import os
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from ropml.cohort import CohortSource, SplitSettings, audit_cohort, import_cohort
from ropml.cohort.signatures import compute_signature
from ropml.cohort.splits import assign_splits
from ropml.cohort.store import get_image_path
from ropml.cohort.thumbnails import encode_thumbnail
from ropml.deidentification import deidentify_photo, find_text_mask
from ropml.images import compute_image_id, read_mask, read_photo
from ropml.images.png import encode_png
from ropml.runtime.process import prepare_environment
from ropml.synthetic import CLASSES, draw_retina

SHARED = Path(os.environ.get("ROPML_SHARED", "../shared"))
PHOTO_COUNT = 40


def measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = time.process_time()
    function()
    return time.process_time() - start


def make_cohort(
    root: Path, count: int, suffix: str, draw_pixels: Callable[[int], np.ndarray]
) -> CohortSource:
    """Write a cohort in which each infant's directory has the same ten names: the worst case."""
    rows = ["image,patient,label"]
    for index in range(count):
        infant, photo_index = divmod(index, 10)
        (directory := root / "images" / f"P{infant}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(draw_pixels(index)).save(directory / f"{photo_index}{suffix}", quality=92)
        rows.append(f"{photo_index},P{infant},{CLASSES[infant % 3]}")
    (root / "labels.csv").write_text("\n".join(rows))
    return CohortSource(images=root / "images", labels=root / "labels.csv")


def check_cohort(source: CohortSource) -> None:
    assign_splits(audit_cohort(source).grades, SplitSettings())


def report_scaling(root: Path) -> None:
    """Use tiny images, so that decoding time does not hide superlinear growth."""
    rng = np.random.default_rng(0)
    cpu_seconds = []
    for count in (5_000, 50_000):
        source = make_cohort(
            root / str(count), count, ".bmp", lambda _: rng.integers(0, 256, (8, 8, 3), np.uint8)
        )
        cpu_seconds.append(
            min(measure_cpu_seconds(lambda source=source: check_cohort(source)) for _ in range(3))
        )
    print(
        f"check 5,000: {cpu_seconds[0]:.2f} s; "
        f"50,000: {cpu_seconds[1]:.2f} s; ×{cpu_seconds[1] / cpu_seconds[0]:.1f}"
    )


def list_photo_factories() -> dict[str, Callable[[int], np.ndarray]]:
    """Return functions from an index to 1600×1200 pixels. The real ones are resized and cropped."""
    factories = {"drawn": lambda seed: cv2.resize(draw_retina(0.5, 0.5, seed).photo, (1600, 1200))}
    if paths := sorted(SHARED.glob("data/hvdropdb/HVDROPDB-BV/Neo_Vessels_images/*")):
        factories["real"] = lambda index: cv2.resize(
            read_photo(paths[index]), (1600, 1600), interpolation=cv2.INTER_AREA
        )[200:1400]
    return factories


def report_cost_per_photo(root: Path, name: str, draw_pixels: Callable[[int], np.ndarray]) -> None:
    source = make_cohort(root, PHOTO_COUNT, ".jpg", draw_pixels)
    paths = sorted(source.images.rglob("*.jpg"))
    deidentify_photo(read_photo(paths[0]))  # loads the detector and the kernels
    decode_seconds = min(
        measure_cpu_seconds(lambda: [cv2.imread(path).size for path in paths]) for _ in range(3)
    )
    print(f"{name}: floor, decoding a JPEG: {1000 * decode_seconds / PHOTO_COUNT:.1f} ms")
    arguments = source, root / "copy", root / "private", True
    totals = {
        "check": measure_cpu_seconds(lambda: check_cohort(source)),
        "import": measure_cpu_seconds(lambda: import_cohort(*arguments)),
        "import again": measure_cpu_seconds(lambda: import_cohort(*arguments)),
    }
    for path in paths:
        for step, seconds in measure_steps(path, root / "copy").items():
            totals[f"  {step}"] = totals.get(f"  {step}", 0) + seconds
    for step, seconds in totals.items():
        print(f"  {step}: {1000 * seconds / PHOTO_COUNT:.1f} ms, ×{seconds / decode_seconds:.1f}")
    copy_bytes = sum(path.stat().st_size for path in root.glob("copy/photos/*"))
    print(f"  a copy's size: {copy_bytes / PHOTO_COUNT / 1e6:.2f} MB")


def measure_steps(path: Path, copy_directory: Path) -> dict[str, float]:
    """Return the CPU seconds of each step of importing `path`, and of reading its copy."""
    photo = read_photo(path)
    copy_path = get_image_path(copy_directory, "photos", compute_image_id(photo))
    no_text, pixels = np.zeros(photo.shape[:2], bool), read_photo(copy_path)
    steps = {
        "decoding": lambda: read_photo(path),
        "hashing": lambda: compute_image_id(photo),
        "text detection": lambda: find_text_mask(photo),
        "signature": lambda: compute_signature(photo),
        "surround": lambda: deidentify_photo(photo, no_text, mirror_equivariant=True),
        "encoding": lambda: encode_png(pixels),
        "thumbnail": lambda: encode_thumbnail(pixels),
        "(reading the copy later)": lambda: read_photo(copy_path),
    }
    return {name: measure_cpu_seconds(step) for name, step in steps.items()}


def report_blanked_vessels() -> None:
    lost_fractions = []
    for path in sorted(SHARED.glob("data/hvdropdb/HVDROPDB-BV/*_images/*")):
        mask_directory = path.parent.with_name(path.parent.name.replace("images", "masks"))
        vessels = read_mask(mask_directory / f"{path.stem}.png") > 0.5
        lost_fractions.append(1 - deidentify_photo(read_photo(path)).visible_mask[vessels].mean())
    if lost_fractions:
        print(
            f"vessels blanked in {len(lost_fractions)}: "
            f"mean {np.mean(lost_fractions):.2%}, worst {max(lost_fractions):.2%}"
        )


def main() -> None:
    prepare_environment()
    for name, draw_pixels in list_photo_factories().items():
        with tempfile.TemporaryDirectory() as directory:
            report_cost_per_photo(Path(directory), name, draw_pixels)
    if "--all" in sys.argv:
        seconds = measure_cpu_seconds(lambda: [draw_retina(0.5, 0.5, i).cti for i in range(50)])
        print(f"drawing a retina: {1000 * seconds / 50:.0f} ms")
        report_blanked_vessels()
        with tempfile.TemporaryDirectory() as directory:
            report_scaling(Path(directory))


if __name__ == "__main__":
    main()
