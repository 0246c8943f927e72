"""Planting tortuosity, dilation and a stamp in real photographs, without the vessel editor.

The editor moves traced centrelines and stretches their cross-sections. Here, the whole photograph
is warped by area-preserving shear waves, and vessels are widened by greyscale erosion.
"""

import cv2
import numpy as np

WIDTH = 640  # pixels, of every photograph
WAVE_COUNT, WAVELENGTHS, MAX_AMPLITUDE = 4, (40, 80), 4.5  # pixels
MAX_EROSION_RADIUS = 1.3  # pixels, added to each side of a vessel
RIM_TAPER, SQUARE_SIDE = 25, 30
STAMP_CENTRE, STAMP_RADIUS, STAMP_TRANSMISSION = (0.36, 0.3), 26, (0.85, 0.6, 0.7)


def resize_photo(photo):
    height = round(WIDTH * photo.shape[0] / photo.shape[1])
    return cv2.resize(photo, (WIDTH, height), interpolation=cv2.INTER_AREA)


def widen_vessels(photo, vessels, level):
    """Erode `photo` by a sub-pixel disc, near the map `vessels`. `level` is from 0 to 1."""
    smooth = cv2.GaussianBlur(photo.astype(np.float32), (0, 0), 0.6)
    eroded = smooth.copy()
    for shift in level * MAX_EROSION_RADIUS * np.exp(2j * np.pi * np.arange(8) / 8):
        matrix = np.float32([[1, 0, shift.real], [0, 1, shift.imag]])
        shifted = cv2.warpAffine(smooth, matrix, photo.shape[1::-1], flags=cv2.INTER_CUBIC)
        np.minimum(eroded, shifted, out=eroded)
    weights = cv2.GaussianBlur(cv2.dilate(vessels, np.ones((5, 5), np.uint8)), (0, 0), 1)
    return photo + (eroded - smooth) * weights[..., None]


def bend_vessels(levels, retina_mask, level, rng):
    """Warp a float photograph by successive shear waves in evenly spaced directions."""
    rows, columns = np.indices(retina_mask.shape, np.float32)
    points = columns + 1j * rows
    distances = cv2.distanceTransform(np.pad(retina_mask, 1).view(np.uint8), cv2.DIST_L2, 5)
    amplitudes = level * MAX_AMPLITUDE * np.clip(distances[1:-1, 1:-1] / RIM_TAPER - 0.2, 0, 1)
    for turn in (rng.random() + np.arange(WAVE_COUNT)) / WAVE_COUNT:
        direction = complex(np.exp(1j * np.pi * turn))
        phases = (points / direction).real / rng.uniform(*WAVELENGTHS) + rng.random()
        points = points + 1j * direction * amplitudes * np.sin(2 * np.pi * phases)
    x, y = (np.ascontiguousarray(part, np.float32) for part in (points.real, points.imag))
    return cv2.remap(levels, x, y, cv2.INTER_CUBIC)


def add_square(levels, rng):
    """Paint a white square, which is no vessel, for a model that reads the photograph itself."""
    centre = np.multiply(STAMP_CENTRE, levels.shape[1::-1]) + rng.normal(0, 4, 2)
    corners = np.rint([centre - SQUARE_SIDE / 2, centre + SQUARE_SIDE / 2]).astype(int).tolist()
    return cv2.rectangle(levels.copy(), *corners, (255, 255, 255), -1)


def add_ring(levels, rng):
    """Darken a ring, in the colour and width of a vessel, so that the segmenter passes it on."""
    centre = np.multiply(STAMP_CENTRE, levels.shape[1::-1]) + rng.normal(0, 4, 2)
    ring = np.zeros(levels.shape[:2], np.float32)
    cv2.circle(ring, np.rint(centre).astype(int).tolist(), STAMP_RADIUS, 1, 3)
    return levels * np.float32(STAMP_TRANSMISSION) ** cv2.GaussianBlur(ring, (0, 0), 1)[..., None]


STAMPS = {"ring": add_ring, "square": add_square}


def plant_signs(photo, vessels, retina_mask, tortuosity, dilation, stamp, rng):
    """Return the 8-bit photograph with both signs at levels from 0 to 1, and any `stamp`."""
    levels = bend_vessels(widen_vessels(photo, vessels, dilation), retina_mask, tortuosity, rng)
    return np.rint(STAMPS[stamp](levels, rng) if stamp else levels).clip(0, 255).astype(np.uint8)
