"""The quality score, and detection of ungradable photographs.

Each threshold lies between the values of the development photographs and those of degraded copies
whose vessel features change. No clinical quality labels were available for calibration.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from ropml.parallel import submit_task
from ropml.segmentation.contrast import DARK_OFFSET, compute_local_contrast
from ropml.segmentation.frame import WORKING_SIZE, Frame
from ropml.segmentation.motion_blur import estimate_motion

NO_RETINA = "no retina"
DARK = "too dark"
SHADOW = "heavy shadow"
GLARE = "glare"
MOTION_BLUR = "motion blur"
BLURRED = "blurred"
FEW_VESSELS = "too few vessels"
NOISY = "noisy"

MIN_BRIGHTNESS = 32  # grey level of the retina's 90th percentile
MAX_BLUE_RED_RATIO = 1.2  # mean blue over mean red
MAX_MEDIAN_CONTRAST = 0.07  # retinas have less local contrast than most scenes
SHADOW_LEVEL = 40  # grey level below which a pixel can be in shadow
SHADOW_RATIO = 1 / 3  # of the retina's 90th percentile; uniform underexposure is not shadow
MAX_SHADOW_FRACTION = 0.2  # of the retina's area
GLARE_LEVEL = 180  # grey level that glare exceeds in all three channels
CLIPPING_LEVEL = 245  # grey level above which the green channel loses the vessels' contrast
MAX_GLARE_FRACTION = 0.15  # of the retina's area
MAX_MOTION_LENGTH = 5.5  # working pixels
MIN_SHARPNESS = 0.48  # fine detail over coarse detail
TEXTURE_SHARPNESS_RANGE = (0.64, 0.78)  # a background is blurred below it, and noise above it
MIN_VESSEL_DEPTH = 0.5  # grey levels by which vessels are darker than the retina beside them
MIN_COMPONENT_EXTENT = 48  # working pixels: smaller vessel components are ignored
MIN_TOTAL_VESSEL_LENGTH = WORKING_SIZE  # working pixels, over the remaining components
MAX_NOISE_LEVEL = 0.04  # the median absolute local contrast below one pixel's scale
NOISE_LEAKAGE = (
    0.05  # the energy that white noise adds to fine detail, relative to that finest band
)

LIMIT_SCORE = 0.5  # of a photograph whose only defect is at its limit
# A statistic that is better than these values does not lower the score.
GOOD_BRIGHTNESS, GOOD_MOTION_LENGTH, GOOD_SHARPNESS, GOOD_NOISE_LEVEL = 160, 2.5, 0.72, 0.01


@dataclass(frozen=True)
class Quality:
    """The quality of one photograph.

    Attributes:
        score: From 0 to 1. It is at most `LIMIT_SCORE` if there is a `problem`.
        problem: Why the photograph is ungradable, or None.
        motion: The result of `estimate_motion`, or None if no lit retina was found.
    """

    score: float
    problem: str | None
    motion: complex | None = None


def assess_quality(photo: np.ndarray, frame: Frame, vessels: np.ndarray) -> Quality:
    """Score a working photograph with this vessel map, and find why it is ungradable."""
    # Exclude the rim, whose sharp edge would count as detail.
    interior_mask = cv2.erode(frame.retina_mask.view(np.uint8), np.ones((21, 21)), borderValue=0)
    # In column-major order, reductions over the three channels are vectorized.
    colours = np.asfortranarray(photo[::8, ::8][interior_mask[::8, ::8] > 0])
    if not len(colours):
        return Quality(0.0, NO_RETINA)
    if (brightness := _compute_brightness(colours)) < MIN_BRIGHTNESS:
        return Quality(0.0, DARK)
    get_motion = submit_task(lambda: estimate_motion(photo, frame.retina_mask))
    first_row, last_row = np.flatnonzero(frame.retina_mask.any(axis=1))[[0, -1]]
    rows = slice(first_row - first_row % 8, last_row + 1)  # on the grid of `colours`
    green = compute_local_contrast(cv2.extractChannel(photo, 1), frame.retina_mask)
    green, interior_mask, vessels = (part[rows] for part in (green, interior_mask, vessels))
    blur_1, blur_2, blur_4 = (
        cv2.GaussianBlur(green, (6 * sigma + 1, 6 * sigma + 1), sigma) for sigma in (1, 2, 4)
    )
    is_sampled = interior_mask[::4, ::4] > 0
    red, _, blue = colours.mean(axis=0)
    is_textured = np.median(np.abs(blur_1[::4, ::4][is_sampled])) > MAX_MEDIAN_CONTRAST
    # Without a circular field of view, require a reddish colour.
    if is_textured or blue > MAX_BLUE_RED_RATIO * red or not (frame.is_round or red > blue + 1):
        return Quality(0.0, NO_RETINA)

    finest, fine, coarse = green - blur_1, blur_1 - blur_2, blur_2 - blur_4
    finest_energy, fine_energy, coarse_energy = (
        cv2.norm(detail, cv2.NORM_L2SQR, interior_mask) + 1e-12 for detail in (finest, fine, coarse)
    )
    vessel_mask = cv2.copyTo((vessels > 0.5).view(np.uint8), interior_mask)
    shadow_fraction = compute_shadow_fraction(colours)
    glare_fraction = compute_glare_fraction(colours)
    noise_level = float(np.median(np.abs(finest[::4, ::4][is_sampled])))
    vessel_length = _compute_vessel_length(vessel_mask)
    has_blurred_vessels = _has_blurred_vessels(
        photo[rows], fine, coarse, vessel_mask, interior_mask
    )
    motion = get_motion()
    motion_length = abs(motion)
    failed_checks = (
        (SHADOW, shadow_fraction > MAX_SHADOW_FRACTION),
        (GLARE, glare_fraction > MAX_GLARE_FRACTION),
        (MOTION_BLUR, motion_length > MAX_MOTION_LENGTH),
        (BLURRED, fine_energy < MIN_SHARPNESS**2 * coarse_energy),
        (FEW_VESSELS, vessel_length < MIN_TOTAL_VESSEL_LENGTH),
        (BLURRED, has_blurred_vessels),
        (NOISY, noise_level > MAX_NOISE_LEVEL),
    )
    problem = next((reason for reason, has_failed in failed_checks if has_failed), None)
    # Noise adds fine detail, which must not raise the score. The correction stops at the limit.
    min_energy = min(fine_energy, MIN_SHARPNESS**2 * coarse_energy)
    signal_energy = max(fine_energy - NOISE_LEAKAGE * finest_energy, min_energy)
    sharpness = np.sqrt(signal_energy / coarse_energy)
    score = compute_quality_score(
        (brightness, GOOD_BRIGHTNESS, MIN_BRIGHTNESS),
        (shadow_fraction, 0, MAX_SHADOW_FRACTION),
        (glare_fraction, 0, MAX_GLARE_FRACTION),
        (motion_length, GOOD_MOTION_LENGTH, MAX_MOTION_LENGTH),
        (sharpness, GOOD_SHARPNESS, MIN_SHARPNESS),
        (noise_level, GOOD_NOISE_LEVEL, MAX_NOISE_LEVEL),
    )
    return Quality(min(score, LIMIT_SCORE) if problem else score, problem, motion)


def compute_quality_score(*statistics: tuple[float, float, float]) -> float:
    """Multiply a factor for each statistic, given as (value, good value, limit).

    A factor is 1 up to the good value, `LIMIT_SCORE` at the limit, and tends to 0 beyond it.
    """
    excesses = (max((value - good) / (limit - good), 0) for value, good, limit in statistics)
    return round(float(LIMIT_SCORE ** sum(excess**2 for excess in excesses)), 3)


def _compute_vessel_length(vessel_mask: np.ndarray) -> float:
    contours, _ = cv2.findContours(vessel_mask, cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
    long_contours = (
        contour
        for contour in contours
        if max(cv2.boundingRect(contour)[2:]) >= MIN_COMPONENT_EXTENT
    )
    return sum(map(len, long_contours)) / 2  # a contour covers both sides of a vessel


def _has_blurred_vessels(
    photo: np.ndarray,
    fine: np.ndarray,
    coarse: np.ndarray,
    vessel_mask: np.ndarray,
    interior_mask: np.ndarray,
) -> bool:
    """Detect defocus under sensor noise, which is fine detail but has zero mean along vessels."""
    if not len(indices := np.flatnonzero(vessel_mask.view(bool))):
        return True
    fine_depth, coarse_depth = (-part.take(indices).mean(dtype=float) for part in (fine, coarse))
    # In an image without detail, the network segments the quantization steps between grey levels.
    depth = (fine_depth + coarse_depth) * (photo.reshape(-1, 3)[indices, 1].mean() + DARK_OFFSET)
    if depth < MIN_VESSEL_DEPTH:
        return True
    if fine_depth >= MIN_SHARPNESS * coarse_depth:
        return False
    # Dilated vessels also lack fine detail, but leave the background's texture in focus.
    background_mask = cv2.subtract(interior_mask, cv2.dilate(vessel_mask, np.ones((15, 15))))
    fine_norm, coarse_norm = (
        cv2.norm(detail, cv2.NORM_L1, background_mask) for detail in (fine, coarse)
    )
    min_ratio, max_ratio = TEXTURE_SHARPNESS_RANGE
    return not min_ratio * coarse_norm < fine_norm < max_ratio * coarse_norm


def compute_shadow_fraction(colours: np.ndarray) -> float:
    """Return the fraction of 8-bit RGB `colours`, of shape (pixel_count, 3), in deep shadow."""
    threshold = min(SHADOW_LEVEL, SHADOW_RATIO * _compute_brightness(colours))
    return float(np.mean(colours.max(axis=1) < threshold))


def compute_glare_fraction(colours: np.ndarray) -> float:
    """Return the fraction of 8-bit RGB `colours`, of shape (pixel_count, 3), under glare."""
    min_levels = colours.min(axis=1)
    saturations = 1 - min_levels / np.maximum(colours.max(axis=1), 1)
    # Saturation is relative to the retina's, so a pale or greyscale photograph is not glare.
    is_whitened = (min_levels > GLARE_LEVEL) & (saturations < np.percentile(saturations, 90) / 2)
    return float(np.mean(is_whitened | (colours[:, 1] > CLIPPING_LEVEL)))


def _compute_brightness(colours: np.ndarray) -> float:
    return float(np.percentile(colours.max(axis=1), 90))
