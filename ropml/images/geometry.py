"""Fitting a circle or an axis-aligned ellipse to the edge of a camera's field of view."""

from dataclasses import dataclass

import numpy as np

INLIER_DISTANCE = 1.5  # pixels
MAX_ASPECT_RATIO = 3.0  # a 16:9 image resized to a square has 1.78
MAX_CIRCLE_SUPPORT = 0.87  # with a larger fraction of inliers, no ellipse meets the criteria
# An ellipse replaces the circle if it exceeds one row's aspect ratio, fraction of inliers, and
# inlier count relative to the circle's. Unedited RetCam fields reach 1.04, 1.0 and 1.5.
ELLIPSE_CRITERIA = (1.06, 0.65, 1.15), (1.06, 0.25, 1.5), (1.02, 0.9, 1.65)
MAX_ELLIPSE_POINTS = 256


@dataclass(frozen=True, eq=False)
class Ellipse:
    """An axis-aligned ellipse, which is what resizing makes of a circle.

    Attributes:
        centre: In pixels, of shape (2,), in the axis order of the points that were fitted.
        diameters: Along the same axes. They include the edge pixels, so add 1 to the span of those.
    """

    centre: np.ndarray
    diameters: np.ndarray

    @property
    def is_circle(self) -> bool:
        return bool(self.diameters[0] == self.diameters[1])

    def normalize_points(self, points: np.ndarray) -> np.ndarray:
        """Map `points` of shape (point_count, 2) so that the edge becomes the unit circle."""
        return (points - self.centre) / ((self.diameters - 1) / 2)

    def compute_normals(self, points: np.ndarray) -> np.ndarray:
        """Return the outward unit normals at `points` on or near the edge."""
        gradients = self.normalize_points(points) / (self.diameters - 1)
        return gradients / (np.hypot(*gradients.T)[:, None] + 1e-12)

    def compute_distances(self, points: np.ndarray) -> np.ndarray:
        """Return the radial distances of `points` from the edge in pixels, positive outside."""
        radii = np.hypot(*self.normalize_points(points).T) + 1e-12
        return np.hypot(*(points - self.centre).T) * (1 - 1 / radii)

    def find_inliers(self, points: np.ndarray) -> np.ndarray:
        """Return a mask of the `points` within `INLIER_DISTANCE` of the edge."""
        return np.abs(self.compute_distances(points)) < INLIER_DISTANCE


def fit_ellipse(points: np.ndarray, extents: np.ndarray) -> Ellipse | None:
    """Fit a circle, or an ellipse if that is clearly elongated and has clearly more inliers.

    Both fits use RANSAC, which ignores outliers such as shadows and orientation notches.

    Args:
        points: Pixel coordinates on the field's edge, of shape (point_count, 2).
        extents: The sides of the field's bounding box in pixels, in the axis order of `points`.

    Returns:
        None if there are too few points, or neither shape fits a quarter of them.
    """
    if len(points) < max(extents.max() / 8, 4):
        return None
    circle = _fit_circle(points, extents.max())
    circle_support = circle.find_inliers(points).mean() if circle else 0
    if circle_support > MAX_CIRCLE_SUPPORT:
        return circle
    ellipse = _fit_axis_aligned_ellipse(points[:: len(points) // MAX_ELLIPSE_POINTS + 1], extents)
    if ellipse is None:
        return circle
    support = ellipse.find_inliers(points).mean()
    aspect_ratio = ellipse.diameters.max() / ellipse.diameters.min()
    is_better = any(
        aspect_ratio > min_ratio and support > max(min_support, min_gain * circle_support)
        for min_ratio, min_support, min_gain in ELLIPSE_CRITERIA
    )
    return ellipse if is_better else circle


def solve_circles(points: np.ndarray, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the centres and radii of the circles through `points[triples]`, unless collinear."""
    terms, squares = _build_circle_system(points)
    triples = triples[np.abs(np.linalg.det(terms[triples])) > 1]
    circles = np.linalg.solve(terms[triples], squares[triples, None])[..., 0]
    return circles[:, :2], np.sqrt(circles[:, 2] + (circles[:, :2] ** 2).sum(axis=1))


def find_circle_inliers(points: np.ndarray, centres: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Return which `points` lie on each circle, as a mask of shape (circle_count, point_count)."""
    terms, squares = _build_circle_system(points)
    circles = np.c_[centres, radii**2 - (centres**2).sum(axis=1)]
    residuals = circles @ terms.T
    residuals -= squares
    return np.abs(residuals, out=residuals) < 2 * INLIER_DISTANCE * radii[:, None]


def _build_circle_system(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms and targets of a circle's equation, linear in its centre c and r² - c·c."""
    x, y = points.T
    return np.column_stack([2 * x, 2 * y, np.ones(len(points))]), x**2 + y**2


def _fit_circle(points: np.ndarray, extent: float) -> Ellipse | None:
    """Fit a circle, with a radius of 0.45 to 0.75 of `extent`, to a quarter of `points` or more."""
    triples = np.random.default_rng(0).integers(len(points), size=(100, 3))
    centres, radii = solve_circles(points, triples)
    is_inlier = find_circle_inliers(points, centres, radii)
    inlier_counts = is_inlier.sum(axis=1) * (radii > 0.45 * extent) * (radii < 0.75 * extent)
    if inlier_counts.max(initial=0) < len(points) / 4:
        return None
    circle = np.linalg.lstsq(*_build_circle_system(points[is_inlier[inlier_counts.argmax()]]))[0]
    return Ellipse(circle[:2], np.full(2, 2 * np.sqrt(circle[2] + circle[:2] @ circle[:2]) + 1))


def _fit_axis_aligned_ellipse(points: np.ndarray, extents: np.ndarray) -> Ellipse | None:
    """Fit a·x² + b·y² + c·x + d·y = 1, with the origin at the mean of `points`."""
    origin, unit = points.mean(axis=0), extents.max() / 2
    offsets = (points - origin) / unit
    terms = np.c_[offsets**2, offsets]
    samples = terms[np.random.default_rng(0).integers(len(points), size=(200, 4))]
    samples = samples[np.abs(np.linalg.det(samples)) > 1e-6]
    conics = np.linalg.solve(samples, np.ones((len(samples), 4, 1)))[..., 0]

    def get_axes(conics: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        centres = -conics[:, 2:] / (2 * conics[:, :2])
        levels = 1 + (conics[:, :2] * centres**2).sum(axis=1, keepdims=True)
        return origin + unit * centres, 2 * unit * np.sqrt(levels / conics[:, :2]) + 1

    for _ in range(3):  # the best sample, then least squares on its inliers and on theirs
        conics = conics[(conics[:, :2] > 0).all(axis=1)]
        diameters = get_axes(conics)[1]
        conics = conics[
            (diameters > 0.9 * extents).all(axis=1)
            & ((diameters / extents).min(axis=1) < 1.5)
            & (diameters.max(axis=1) < MAX_ASPECT_RATIO * diameters.min(axis=1))
        ]
        if not len(conics):
            return None
        # The Sampson distance is the residual over the norm of its gradient.
        x_slopes, y_slopes = (
            2 * conics[:, [i]] * offsets[:, i] + conics[:, [i + 2]] for i in (0, 1)
        )
        squared_limits = (INLIER_DISTANCE / unit) ** 2 * (x_slopes**2 + y_slopes**2)
        is_inlier = (conics @ terms.T - 1) ** 2 < squared_limits
        best_index = is_inlier.sum(axis=1).argmax()
        centres, diameters = get_axes(conics[[best_index]])
        inlier_terms = terms[is_inlier[best_index]]
        conics = np.linalg.lstsq(inlier_terms, np.ones(len(inlier_terms)))[0][None]
    return Ellipse(centres[0], diameters[0])
