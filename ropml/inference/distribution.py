"""The out-of-distribution check: the distance from a photograph to a study's training patients."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ropml.errors import InputError
from ropml.segmentation.camera_descriptor import PROJECTION_PATH
from ropml.study.tables import read_json, read_sidecar, write_json

OUT_OF_DISTRIBUTION = "out of distribution"
OVERRIDE_WARNING = "Out of distribution, and graded by override: the result may be meaningless."
NO_CHECK_NOTICE = (
    "This study predates the out-of-distribution check, so photographs from another camera, lens "
    "or age group are not detected. `ropml run` in the study adds the check."
)

# Distances are roughly in standard deviations between one camera's photographs.
FIELD_WIDTH_UNIT = 0.04  # of the field's diameter
LOG_DISC_DIAMETER_UNIT = 0.07  # the natural logarithm of a ratio of diameters
NEIGHBOUR_COUNT = 2  # patients
MIN_LIMIT = 4.5  # a small cohort cannot show how far its camera's photographs spread
LIMIT_QUANTILE, LIMIT_MARGIN = 0.99, 1.3


@dataclass(frozen=True, eq=False)
class DistributionCheck:
    """A nearest-neighbour check on the camera, the background and the optic disc's size.

    Attributes:
        projection: Maps a result of `describe_camera` to coordinates. It is stored with the check,
            so that new bundled axes do not change a study's results.
        points: The training photographs' coordinates, with each patient's rows adjacent. The last
            column is the disc's size, or NaN.
        patient_starts: The first row of each patient in `points`.
        limit: The largest distance that is in distribution.
    """

    projection: np.ndarray
    points: np.ndarray
    patient_starts: np.ndarray
    limit: float

    @classmethod
    def fit(
        cls, descriptors: np.ndarray, disc_diameters: np.ndarray, patients: Sequence[str]
    ) -> Self:
        """Store the training photographs, and set the limit by leaving out each patient.

        Args:
            descriptors: A result of `describe_camera` in each row.
            disc_diameters: In working pixels; NaN where no disc is known.
            patients: Each photograph's patient. There must be at least two.
        """
        axes = np.array(read_json(PROJECTION_PATH)["axes"])
        projection = np.pad(axes, (0, 1))
        projection[-1, -1] = 1 / FIELD_WIDTH_UNIT
        codes, _ = pd.factorize(np.asarray(patients), sort=True)
        order = np.argsort(codes, kind="stable")
        codes, points = codes[order], _embed_photos(descriptors, disc_diameters, projection)[order]
        starts = np.flatnonzero(np.diff(codes, prepend=-1))
        distances = np.array(
            [
                _average_nearest(np.delete(_compute_patient_distances(point, points, starts), code))
                for point, code in zip(points, codes, strict=True)
            ]
        )
        # Patients have equal weight. One stray photograph must not disable the check, so the most
        # distant patient has none.
        weights = (codes != codes[distances.argmax()]) / np.bincount(codes)[codes]
        quantile = np.quantile(distances, LIMIT_QUANTILE, weights=weights, method="inverted_cdf")
        return cls(projection, points, starts, round(max(MIN_LIMIT, LIMIT_MARGIN * quantile), 3))

    def compute_distance(self, descriptor: np.ndarray, disc_diameter: float | None) -> float:
        """Return a photograph's distance divided by `limit`: above 1 is out of distribution."""
        diameters = np.array([disc_diameter], float)
        (point,) = _embed_photos(descriptor[None], diameters, self.projection)
        distances = _compute_patient_distances(point, self.points, self.patient_starts)
        return round(_average_nearest(distances) / self.limit, 3)

    def save(self, path: Path) -> None:
        """Write JSON, which holds no image or patient id."""
        points = np.where(np.isnan(self.points), np.array(None), self.points)
        content = {
            "format": 1,
            "limit": self.limit,
            "projection": self.projection.tolist(),
            "patients": [rows.tolist() for rows in np.split(points, self.patient_starts[1:])],
        }
        write_json(path, content)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a file from `save`. Raise `InputError` if it is damaged or has a newer format."""
        content = read_sidecar(path)
        try:
            patients = [np.array(rows, float) for rows in content["patients"]]
            starts = np.cumsum([0, *map(len, patients[:-1])])
            projection = np.array(content["projection"], float)
            return cls(projection, np.concatenate(patients), starts, float(content["limit"]))
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged. Restore it with `dvc checkout`.") from error


def exceeds_limit(distance: float | None) -> bool:
    """Return whether a result of `compute_distance` is out of distribution. None is unchecked."""
    return distance is not None and distance > 1


def add_override_warnings(table: pd.DataFrame) -> pd.DataFrame:
    """Return a table of predictions with `warning`, set in rows that were graded by override."""
    columns = table.reindex(columns=["out_of_distribution", "predicted"])
    is_overridden = columns["out_of_distribution"].eq(True) & columns["predicted"].notna()
    return table.assign(warning=np.where(is_overridden, OVERRIDE_WARNING, ""))


def _embed_photos(
    descriptors: np.ndarray, disc_diameters: np.ndarray, projection: np.ndarray
) -> np.ndarray:
    disc_sizes = np.log(disc_diameters) / LOG_DISC_DIAMETER_UNIT
    return np.c_[descriptors @ projection, disc_sizes].round(3)


def _compute_patient_distances(
    point: np.ndarray, points: np.ndarray, patient_starts: np.ndarray
) -> np.ndarray:
    """Return the distance from `point` to each patient's nearest row of `points`."""
    # A training photograph without a disc gets the median size; ignoring it would match every size.
    has_disc = ~np.isnan(points[:, -1])
    typical_size = np.median(points[has_disc, -1]) if has_disc.any() else np.nan
    filled = np.where(np.isnan(points), typical_size, points)
    distances = np.sqrt(np.nansum((filled - point) ** 2, axis=1))
    return np.minimum.reduceat(distances, patient_starts)


def _average_nearest(patient_distances: np.ndarray) -> float:
    return float(np.sort(patient_distances)[:NEIGHBOUR_COUNT].mean())
