import csv

import numpy as np
import openpyxl
import pytest

from ropml.cohort import CohortSource, audit_cohort, import_cohort
from ropml.images import write_png

CLASSES = ("normal", "pre-plus", "plus")


class Clinic:
    """A user's image directory and grading sheet, and a study's directories."""

    def __init__(self, root):
        self.images, self.labels = root / "my photos", root / "grades.csv"
        self.source_directory, self.private_directory = (
            root / "study/data/source",
            root / "study/.ropml",
        )
        self.images.mkdir()
        self.photo_count = 0

    def write_photo(self, *names):
        """Write one new random image under each of `names`, and return its pixels."""
        self.photo_count += 1
        pixels = np.random.default_rng(self.photo_count).integers(60, 200, (12, 16, 3), np.uint8)
        for name in names:
            write_png(self.images / name, pixels)
        return pixels

    def write_sheet(self, *lines):
        """Write the sheet, and a photograph for each new name that starts with "new"."""
        rows = [line.split(",") if isinstance(line, str) else line for line in lines]
        for name, *_ in rows:
            if str(name).startswith("new") and not (self.images / name).exists():
                self.write_photo(name)
        if self.labels.suffix == ".xlsx":
            workbook = openpyxl.Workbook()
            for row in rows:
                workbook.active.append(row)
            workbook.save(self.labels)
        else:
            with self.labels.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file).writerows(rows)
        return self

    def write_infants(self, count, *extra_rows):
        rows = [f"new{n}-{k}.png,P{n},{CLASSES[n % 3]}" for n in range(count) for k in (0, 1)]
        return self.write_sheet("image,patient,label", *rows, *extra_rows)

    def build_source(self, **settings):
        labels = self.labels if self.labels.exists() else None
        return CohortSource(**{"images": self.images, "labels": labels} | settings)

    def run_audit(self, **settings):
        return audit_cohort(self.build_source(**settings))

    def get_outcomes(self, **settings):
        """Return each file's label, or its status if it is excluded."""
        files = self.run_audit(**settings).files
        return dict(
            zip(files.image, files.label.where(files.status == "used", files.status), strict=True)
        )

    def run_import(self, **settings):
        source, study = self.build_source(**settings), self.private_directory.parent
        return import_cohort(source, self.source_directory, self.private_directory, study=study)


@pytest.fixture
def clinic(tmp_path):
    return Clinic(tmp_path)
