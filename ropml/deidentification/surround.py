"""Separation of the retina from the surround, whatever the surround's colour."""

import cv2
import numpy as np

from ropml.images.geometry import fit_ellipse

SEARCH_SIZE = 640
MAX_DARK_LEVEL = 24  # a darker surround is separated by brightness, a lighter one by colour
COLOUR_TOLERANCE = 6  # grey levels, in each channel
MIN_BORDER_FRACTION = 0.25  # of the image's border that a surround's colour must cover
MIN_EDGE_CONTRAST = 20  # grey levels between a surround and the pixels just inside its edge
MIN_FIELD_FRACTION = 0.05  # of the image
MIN_SOLIDITY = 0.75  # the field's area over that of its convex hull
FRINGE_SIZE = 11  # twice the width of the fringe, in pixels
MAX_NESTED_SURROUNDS = 3  # such as a viewer's window, its panel and the camera's own surround
MIN_REGION_RATIO = 0.2  # of the largest region's area


def find_retina_mask(photo: np.ndarray) -> np.ndarray:
    """Segment the retina from a surround of any colour.

    Args:
        photo: 8-bit RGB pixels of shape (height, width, 3).

    Returns:
        A convex boolean mask of shape (height, width).
    """
    height, width = photo.shape[:2]
    stride = max(1, max(height, width) // SEARCH_SIZE)
    downscaled = _copy_pixels(photo[::stride, ::stride])
    mask_coloured_surrounds(downscaled)
    red, green, blue = cv2.split(downscaled)
    brightness, whiteness = cv2.max(cv2.max(red, green), blue), cv2.min(cv2.min(red, green), blue)
    black_level, dark_level, bright_level = np.percentile(brightness[::4, ::4], [1, 5, 90])
    # A constant darkest level is a surround, not the darkest part of the retina.
    is_flat = dark_level - black_level <= 2 and black_level < 0.6 * bright_level
    threshold = int(black_level if is_flat else min(black_level / 2, 16)) + COLOUR_TOLERANCE
    # Captions and their boxes are mostly white. The disc may be too, so holes are filled.
    mask = _fill_large_regions((brightness > threshold) & (whiteness < 230))
    if mask.any() and not mask.all():
        mask = _remove_protrusions(mask)
    return cv2.resize(mask * 255, (width, height)) > 127


def mask_coloured_surrounds(image: np.ndarray) -> None:
    """Set uniform or linearly shaded surrounds to black in place, from the outermost inwards."""
    for _ in range(MAX_NESTED_SURROUNDS):
        if (surround := _fit_surround(image)) is None:
            return
        red, green, blue = cv2.split(cv2.absdiff(image, surround))
        distance = cv2.max(cv2.max(red, green), blue)
        # The median filter drops JPEG ringing and thin strokes.
        is_content = cv2.medianBlur(distance, 5) > COLOUR_TOLERANCE
        content = _fill_large_regions(is_content)
        hull_area = _fill_large_regions(is_content, convex=True).sum()
        if content.sum() < max(MIN_FIELD_FRACTION * content.size, MIN_SOLIDITY * hull_area):
            return
        # A smooth retina that fills the image also fits along the border, but has no sharp edge.
        interior = cv2.erode(content, np.ones((FRINGE_SIZE, FRINGE_SIZE), np.uint8))
        edge = interior > cv2.erode(interior, np.ones((3, 3), np.uint8))
        if not edge.any() or (contrast := np.median(distance[edge])) < MIN_EDGE_CONTRAST:
            return
        # JPEG compression spreads the field's colour into a fringe of the surround.
        content &= interior | (distance > contrast / 2)
        image[:] = cv2.copyTo(image, content)
        left, top, width, height = cv2.boundingRect(interior)
        image = image[top : top + height, left : left + width]


def _copy_pixels(image: np.ndarray) -> np.ndarray:
    if image.flags.c_contiguous:
        return image.copy()
    # NumPy copies strided planes three times faster than strided RGB pixels.
    return cv2.merge([image[..., channel].copy() for channel in range(3)])


def _fit_surround(image: np.ndarray) -> np.ndarray | None:
    """Return the linear colour gradient that most of the border follows, as an image (RANSAC).

    The result is None if that is dark, or if too little of the border follows it.
    """
    height, width = image.shape[:2]
    steps = np.linspace(0, 1, 32)
    # Positions in 0..1, along the four sides.
    x = np.r_[steps, steps, np.zeros(32), np.ones(32)]
    y = np.roll(x, 64)
    colours = image[np.rint(y * (height - 1)).astype(int), np.rint(x * (width - 1)).astype(int)]
    if np.mean(colours.max(axis=1) <= MAX_DARK_LEVEL) > 0.5:
        return None
    terms = np.c_[x, y, np.ones(len(x))]
    triples = np.random.default_rng(0).integers(len(x), size=(200, 3))
    triples = triples[np.abs(np.linalg.det(terms[triples])) > 0.1]
    planes = np.linalg.solve(terms[triples], colours[triples])
    residuals = np.abs(terms @ planes - colours).max(axis=2)
    inliers = residuals[residuals.clip(max=3).sum(axis=1).argmin()] <= 3
    if inliers.mean() < MIN_BORDER_FRACTION or colours[inliers].max() <= MAX_DARK_LEVEL:
        return None
    x_slope, y_slope, offset = np.linalg.lstsq(terms[inliers], colours[inliers])[0]
    rows = np.linspace(offset, offset + y_slope, height, dtype=np.float32)
    columns = np.linspace(0, x_slope, width, dtype=np.float32)
    return cv2.convertScaleAbs(rows[:, None] + columns)


def _fill_large_regions(mask: np.ndarray, convex: bool = False) -> np.ndarray:
    """Return the large regions of a boolean mask without holes, or their convex hull, as 0 and 1.

    The retina falls into several regions where a band of it has the surround's colour.
    """
    contours, _ = cv2.findContours(mask.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    filled = np.zeros(mask.shape, np.uint8)
    if contours:
        areas = np.array([cv2.contourArea(contour) for contour in contours])
        large_contours = [
            contours[int(i)] for i in np.flatnonzero(areas >= MIN_REGION_RATIO * areas.max())
        ]
        cv2.fillPoly(
            filled,
            [cv2.convexHull(np.concatenate(large_contours))] if convex else large_contours,
            1,
        )
    return filled


def _remove_protrusions(mask: np.ndarray) -> np.ndarray:
    """Cut off captions that touch the rim, by an opening with a disc half the field's size."""
    from ropml.deidentification.opening import open_with_disc  # Numba is slow to import

    is_field = mask.view(bool)
    mask = _fill_large_regions(open_with_disc(is_field) & is_field, convex=True)
    # Where the field runs off the image, the opening keeps part of a caption's box.
    rim = cv2.findNonZero(mask - cv2.erode(mask, np.ones((3, 3), np.uint8)))
    extents = np.array(cv2.boundingRect(mask)[:1:-1])
    if rim is not None and (ellipse := fit_ellipse(rim.reshape(-1, 2)[:, ::-1] * 1.0, extents)):
        (row, column), (row_radius, column_radius) = ellipse.centre, ellipse.diameters / 2 + 2
        rows, columns = np.ogrid[: mask.shape[0], : mask.shape[1]]
        row_offsets = (rows - row) * (column_radius / row_radius)
        trimmed = mask * ((columns - column) ** 2 <= column_radius**2 - row_offsets**2)
        if cv2.countNonZero(trimmed) > 0.98 * cv2.countNonZero(mask):  # or the field isn't round
            return trimmed
    return mask
