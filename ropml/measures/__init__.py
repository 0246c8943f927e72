"""The 143 vessel features of a mask."""

from typing import TYPE_CHECKING

from ropml.measures.catalogue import (
    CATALOGUE,
    DEFAULT_CONCEPTS,
    MAJOR_CONCEPTS,
    STUDY_CATALOGUE,
    FeatureDefinition,
)
from ropml.measures.errors import Unmeasurable

if TYPE_CHECKING:
    import pandas as pd

    from ropml.images import ImageSource

__all__ = [
    "CATALOGUE",
    "DEFAULT_CONCEPTS",
    "MAJOR_CONCEPTS",
    "STUDY_CATALOGUE",
    "FeatureDefinition",
    "Unmeasurable",
    "vessel_features",
]


def vessel_features(
    mask: "ImageSource",
    disc: tuple[float, float] | None = None,
    disc_diameter: float | None = None,
) -> "pd.Series":
    """Compute the 143 features of `CATALOGUE`, in the mask's pixels.

    Args:
        mask: A path, or an array of shape (height, width): a binary mask or a probability map, with
            bright vessels on a dark background.
        disc: The optic disc's centre (x, y) in pixels. Only the annulus from 0.6 to 6 disc
            diameters around it is measured. If None, the whole mask is measured and the `ddc`
            features are NaN.
        disc_diameter: In pixels. Defaults to 1/12 of the mask's longer side.

    Returns:
        A float series of length 143, indexed by feature name. `CATALOGUE` gives the units.

    Raises:
        Unmeasurable: If the mask contains no measurable vessel.
        InputError: If `mask` is unreadable, or `disc` or `disc_diameter` is invalid.

    Examples:
        >>> import numpy as np
        >>> mask = np.zeros((100, 200), bool)
        >>> mask[48:53, 20:180] = True
        >>> vessel_features(mask)[["cti_median", "apd_mean"]].round(1).tolist()
        [1.0, 5.0]
    """
    # Imported lazily, so that importing the catalogue does not load Numba.
    import pandas as pd

    from ropml.images import read_mask
    from ropml.measures.features import compute_features, find_segments

    return pd.Series(compute_features(find_segments(read_mask(mask), disc, disc_diameter)))
