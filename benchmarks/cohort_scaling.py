"""The CPU time and peak memory of an import's steps that handle no pixels.

python benchmarks/cohort_scaling.py [PHOTO_COUNT]

The files are empty. Their scans and signatures are simulated, and no copy is written.
"""

import hashlib
import resource
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
from near_duplicates import simulate_signatures
from real_photos import list_development_paths, read_small_photo

from ropml.cohort import CohortSource, SplitSettings, import_cohort, near_duplicates
from ropml.cohort.copies import CopyWriter
from ropml.cohort.scans import Scan, Scanner
from ropml.cohort.signatures import compute_signature
from ropml.cohort.splits import split_cohort
from ropml.synthetic import CLASSES

DEFAULT_PHOTO_COUNT = 4_800
PHOTOS_PER_INFANT = 12  # three visits, two eyes and two views
NEAR_DUPLICATE_FRACTION = 0.01


def write_cohort(root: Path, photo_count: int, rng: np.random.Generator) -> CohortSource:
    """Write a sheet with a row per grader. Each infant's directory has the same file names."""
    rows = ["image,patient,eye,examination date,birth weight (g),grader,label"]
    for index in range(photo_count):
        infant, photo_index = divmod(index, PHOTOS_PER_INFANT)
        (directory := root / "images" / f"P{infant}").mkdir(parents=True, exist_ok=True)
        (directory / f"{photo_index}.jpg").touch()
        visit_date = date(2020, 1, 1) + timedelta(infant % 1000 + 7 * (photo_index // 4))
        cells = f"{photo_index},P{infant},{'RL'[index % 2]},{visit_date},{600 + 5 * (infant % 200)}"
        labels = [CLASSES[infant % 3]] * 2 + [rng.choice(CLASSES)]
        rows += [f"{cells},{grader},{label}" for grader, label in zip("ABC", labels, strict=True)]
    (root / "labels.csv").write_text("\n".join(rows))
    return CohortSource(
        images=root / "images",
        labels=root / "labels.csv",
        grader_column="grader",
        keep=("birth weight (g)",),
    )


def generate_signatures(photo_count: int, rng: np.random.Generator) -> np.ndarray:
    paths = list_development_paths()[::3]
    real = np.array([compute_signature(read_small_photo(path)) for path in paths])
    signatures = simulate_signatures(real, photo_count, rng)
    pair_count = round(NEAR_DUPLICATE_FRACTION * photo_count)
    sources, copies = rng.choice(photo_count, (2, pair_count), replace=False)
    signatures[copies] = signatures[sources]
    return signatures


@contextmanager
def report_cost(name: str) -> Iterator[None]:
    start = time.process_time()
    yield
    peak_gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9  # Linux: KiB
    print(f"{name}: {time.process_time() - start:.1f} s, peak so far {peak_gigabytes:.2f} GB")


def main() -> None:
    photo_count = int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_PHOTO_COUNT
    rng = np.random.default_rng(0)
    signatures = [signature.copy() for signature in generate_signatures(photo_count, rng)]

    def simulate_scan(scanner: Scanner, path: str) -> Scan:
        image_id = hashlib.sha256("/".join(Path(path).parts[-2:]).encode()).hexdigest()[:16]
        scanner.signatures.add_photo(image_id, np.empty(0))
        return Scan(image_id, "1600×1200")

    timed_search = report_cost("  near-duplicate search")(near_duplicates.find_near_duplicates)
    with (
        tempfile.TemporaryDirectory() as directory,
        patch.object(Scanner, "_scan_photo", simulate_scan),
        patch.object(CopyWriter, "publish_photo", lambda *_: None),
        patch.object(near_duplicates, "compute_signature", lambda _: signatures.pop()),
        patch.object(near_duplicates, "find_near_duplicates", timed_search),
    ):
        root = Path(directory)
        source = write_cohort(root, photo_count, rng)
        for name in ("import", "import again"):
            with report_cost(name):
                cohort = import_cohort(source, root / "copy", root / "private")
        with report_cost("split"):
            split_cohort(cohort, SplitSettings())
    print(f"{len(cohort.grades):,} photographs, {cohort.near_duplicate_count} near-duplicates")


if __name__ == "__main__":
    main()
