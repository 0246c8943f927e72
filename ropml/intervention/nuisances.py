"""Changes of a photograph that leave the disease as it is, and the measure that each moves."""

from collections.abc import Callable
from dataclasses import dataclass

import cv2
import numpy as np

JPEG_BLOCK_SIZE = 8
DETAIL_SIGMAS = (1.0, 4.0)  # working pixels: sharpness compares the detail below these scales


@dataclass(frozen=True, eq=False)
class RetinaPhoto:
    """An 8-bit RGB photograph, its boolean retina mask, and its pixels per working pixel."""

    pixels: np.ndarray
    retina_mask: np.ndarray
    spacing: float


@dataclass(frozen=True)
class Nuisance:
    """One kind of change.

    Attributes:
        apply: Returns the photograph's pixels after a change by an amount.
        measure: Returns the quantity by which an edit is compared with the cohort.
        unit: What its effect is the effect of.
        doses: Fixed amounts, mildest first. If empty, doses are in standard deviations of
            `measure`, and an amount is a change in `measure`.
    """

    apply: Callable[[RetinaPhoto, float], np.ndarray]
    measure: Callable[[RetinaPhoto], float]
    unit: str
    doses: tuple[float, ...] = ()


def _compute_log_levels(photo: RetinaPhoto) -> np.ndarray:
    """Return log2 of the retina's mean red and green. Blue is often near zero."""
    return np.log2(np.maximum(cv2.mean(photo.pixels, photo.retina_mask.view(np.uint8))[:2], 1))


def _scale_channels(photo: RetinaPhoto, log_gains: list[float]) -> np.ndarray:
    table = np.rint(np.arange(256)[:, None, None] * np.exp2(log_gains)).clip(0, 255)
    return cv2.LUT(photo.pixels, table.astype(np.uint8))


def _blur_photo(photo: RetinaPhoto, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(photo.pixels, (0, 0), sigma * photo.spacing)


def _measure_sharpness(photo: RetinaPhoto) -> float:
    green, mask = (
        cv2.resize(array, None, None, 1 / photo.spacing, 1 / photo.spacing, cv2.INTER_AREA)
        for array in (photo.pixels[..., 1].astype(np.float32), photo.retina_mask.view(np.uint8))
    )
    interior = cv2.erode(mask, np.ones((round(6 * DETAIL_SIGMAS[1]),) * 2, np.uint8))
    fine, coarse = (
        cv2.mean(np.abs(green - cv2.GaussianBlur(green, (0, 0), sigma)), interior)[0]
        for sigma in DETAIL_SIGMAS
    )
    return fine / max(coarse, 1e-9)


def _compress_photo(photo: RetinaPhoto, quality_loss: float) -> np.ndarray:
    options = [cv2.IMWRITE_JPEG_QUALITY, round(100 - quality_loss)]
    _, encoded = cv2.imencode(".jpg", cv2.cvtColor(photo.pixels, cv2.COLOR_RGB2BGR), options)
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB))


def _measure_blockiness(photo: RetinaPhoto) -> float:
    """Return the mean step between columns at JPEG's block edges, over the mean of all steps."""
    green, mask = photo.pixels[..., 1], photo.retina_mask
    steps = (cv2.absdiff(green[:, 1:], green[:, :-1]) * (mask[:, 1:] & mask[:, :-1])).sum(axis=0)
    return float(steps[JPEG_BLOCK_SIZE - 1 :: JPEG_BLOCK_SIZE].mean() / max(steps.mean(), 1e-9))


def _replace_surround(photo: RetinaPhoto, level: float) -> np.ndarray:
    surround = np.full_like(photo.pixels, round(level))
    return cv2.copyTo(photo.pixels, photo.retina_mask.view(np.uint8), surround)


NUISANCES = {
    "exposure": Nuisance(
        lambda photo, amount: _scale_channels(photo, [amount] * 3),
        lambda photo: float(_compute_log_levels(photo).mean()),
        "one SD brighter",
    ),
    "colour": Nuisance(
        lambda photo, amount: _scale_channels(photo, [amount / 2, -amount / 2, -amount / 2]),
        lambda photo: float(_compute_log_levels(photo) @ [1, -1]),
        "one SD redder",
    ),
    "blur": Nuisance(_blur_photo, _measure_sharpness, "a blur of 1 px", (0.5, 1.0)),
    "compression": Nuisance(_compress_photo, _measure_blockiness, "JPEG quality 60", (15, 40)),
    "surround": Nuisance(
        _replace_surround,
        lambda photo: cv2.mean(photo.pixels, (~photo.retina_mask).view(np.uint8))[1],
        "a plain dark grey surround",
        (24,),
    ),
}


def measure_nuisances(photo: RetinaPhoto) -> dict[str, float]:
    """Return each nuisance's measure, by the nuisance's name."""
    return {name: nuisance.measure(photo) for name, nuisance in NUISANCES.items()}
