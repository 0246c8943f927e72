"""Each feature's name, unit, definition and valid range, for the docs and the data checks."""

from dataclasses import dataclass
from itertools import product
from typing import Literal, NamedTuple

MAX_LENGTH = 1e5  # px: exceeds any image's diagonal
MAX_WIDTH = 1e3  # px
MAX_TORTUOSITY = 5.0  # a nearly closed segment is split in two
MAX_CURVATURE = 2.0  # 1/px: twice the maximum that the pixel grid can resolve

ClinicalSign = Literal["tortuosity", "dilation", "reach"]


class FeatureFamily(NamedTuple):
    """A quantity measured on every segment or at every point."""

    label: str
    meaning: str
    over: str  # "segments" or "points"
    unit_exponent: int  # the unit is px ** unit_exponent
    low: float
    high: float
    clinical_sign: ClinicalSign  # what the family measures; families of one sign vary together


class Statistic(NamedTuple):
    label: str
    meaning: str
    degree: int  # the statistic's unit is the family's unit ** degree


@dataclass(frozen=True)
class FeatureDefinition:
    """One statistic of one feature family, or one measure of the major vessels.

    Attributes:
        name: The column name: `<family>_<statistic>`, or a major measure with its suffixes.
        label: The display name.
        family: A key of `FAMILIES` or of `MAJOR_FAMILIES`.
        unit: In pixels or disc diameters (DD), or "" for a dimensionless feature.
        meaning: The definition, as text.
        low: The minimum valid value, in `unit`.
        high: The maximum valid value, in `unit`.
        clinical_sign: What the family measures.
        is_magnitude: Whether it measures the sign's magnitude, as opposed to its dispersion.
        needs_disc: Whether it is undefined without an optic disc.
    """

    name: str
    label: str
    family: str
    unit: str
    meaning: str
    low: float
    high: float
    clinical_sign: ClinicalSign
    is_magnitude: bool
    needs_disc: bool


def _define_curvature_family(label: str, meaning: str, exponent: int, high: float) -> FeatureFamily:
    return FeatureFamily(label, meaning, "segments", exponent, 0, high, "tortuosity")


FAMILIES = {
    "ddc": FeatureFamily(
        "reach from the disc", "distance from the disc centre to the segment's farther end",
        "segments", 1, 0, MAX_LENGTH, "reach",
    ),
    "cti": FeatureFamily(
        "tortuosity", "cumulative tortuosity index: arc length over chord",
        "segments", 0, 1, MAX_TORTUOSITY, "tortuosity",
    ),
    "ic": _define_curvature_family(
        "total bending", "integrated curvature: the angle turned, in radians",
        0, MAX_CURVATURE * MAX_LENGTH,
    ),
    "isc": _define_curvature_family(
        "total sharp bending", "integrated squared curvature", -1, MAX_CURVATURE**2 * MAX_LENGTH
    ),
    "ic_lc": _define_curvature_family(
        "bending per length", "integrated curvature over arc length", -1, MAX_CURVATURE
    ),
    "isc_lc": _define_curvature_family(
        "sharp bending per length", "integrated squared curvature over arc length", -2,
        MAX_CURVATURE**2
    ),
    "ic_lx": _define_curvature_family(
        "bending per chord", "integrated curvature over chord", -1, MAX_CURVATURE * MAX_TORTUOSITY
    ),
    "isc_lx": _define_curvature_family(
        "sharp bending per chord", "integrated squared curvature over chord",
        -2, MAX_CURVATURE**2 * MAX_TORTUOSITY,
    ),
    "curvature": FeatureFamily(
        "curvature", "absolute curvature: one over the radius of the bend",
        "points", -1, 0, MAX_CURVATURE, "tortuosity",
    ),
    "asd": FeatureFamily(
        "segment width", "average segment diameter: vessel area over arc length",
        "segments", 1, 0, MAX_WIDTH, "dilation",
    ),
    "apd": FeatureFamily(
        "vessel width", "point diameter: width along the centreline's normal",
        "points", 1, 0, MAX_WIDTH, "dilation",
    ),
}  # fmt: skip

MAJOR_FAMILIES = {
    "major_tortuosity": FeatureFamily(
        "major vessel tortuosity", "absolute curvature of the posterior pole's major vessels",
        "points", -1, 0, MAX_CURVATURE, "tortuosity",
    ),
    "major_width": FeatureFamily(
        "major vessel width", "diameter of the posterior pole's major vessels in the photograph",
        "points", 1, 0, MAX_WIDTH, "dilation",
    ),
}  # fmt: skip
MAJOR_REGIONS = ("", "upper_left", "upper_right", "lower_left", "lower_right")  # "" is all four

STATISTICS = {
    "min": Statistic("least {}", "smallest value", 1),
    "min2": Statistic("second least {}", "second smallest value", 1),
    "max": Statistic("greatest {}", "largest value", 1),
    "max2": Statistic("second greatest {}", "second largest value", 1),
    "mean": Statistic("mean {}", "mean", 1),
    "median": Statistic("median {}", "median (the mean of the middle tenth)", 1),
    "moment2": Statistic("spread of {}", "second central moment", 2),
    "moment3": Statistic("skew of {}", "third central moment", 3),
    "gmm_mean1": Statistic("{}, lower group", "mean of the mixture's lower component", 1),
    "gmm_mean2": Statistic("{}, upper group", "mean of the mixture's upper component", 1),
    "gmm_var1": Statistic("spread of {}, lower group", "variance of the lower component", 2),
    "gmm_var2": Statistic("spread of {}, upper group", "variance of the upper component", 2),
    "gmm_weight": Statistic("share with lower {}", "weight of the lower component", 0),
}


def format_unit(exponent: int) -> str:
    """Format px ** `exponent` as text."""
    if exponent == 0:
        return ""
    return ("px" if exponent > 0 else "1/px") + ("", "²", "³", "⁴", "⁵", "⁶")[abs(exponent) - 1]


def _define_feature(family_name: str, statistic_name: str) -> FeatureDefinition:
    family, statistic = FAMILIES[family_name], STATISTICS[statistic_name]
    span = family.high - family.low
    ranges = [(0, 1), (family.low, family.high), (0, span**2), (-(span**3), span**3)]
    low, high = ranges[statistic.degree]
    return FeatureDefinition(
        name=f"{family_name}_{statistic_name}",
        label=statistic.label.format(family.label).capitalize(),
        family=family_name,
        unit=format_unit(family.unit_exponent * statistic.degree),
        meaning=f"{family.meaning.capitalize()}; {statistic.meaning}, over {family.over}",
        low=float(low),
        high=float(high),
        clinical_sign=family.clinical_sign,
        is_magnitude=statistic.degree == 1,
        needs_disc=family_name == "ddc",
    )


def _define_major_measure(family_name: str, region: str, in_diameters: bool) -> FeatureDefinition:
    family = MAJOR_FAMILIES[family_name]
    qualifiers = [region.replace("_", " "), "in disc diameters" if in_diameters else ""]
    length_unit = "DD" if in_diameters else "px"
    return FeatureDefinition(
        name="_".join(filter(None, [family_name, region, "dd" if in_diameters else ""])),
        label=", ".join(filter(None, [family.label, *qualifiers])).capitalize(),
        family=family_name,
        unit=length_unit if family.unit_exponent == 1 else f"rad/{length_unit}",
        meaning=", ".join(filter(None, [family.meaning, *qualifiers])).capitalize(),
        low=float(family.low),
        # A disc's diameter is from 1 px to MAX_WIDTH.
        high=family.high * (MAX_WIDTH if in_diameters and family.unit_exponent < 0 else 1),
        clinical_sign=family.clinical_sign,
        is_magnitude=True,
        needs_disc=bool(region) or in_diameters,
    )


# The 143 features of a mask.
CATALOGUE = {
    feature.name: feature
    for feature in (
        _define_feature(family, statistic) for family in FAMILIES for statistic in STATISTICS
    )
}
# The 20 measures that also need the photograph.
MAJOR_CATALOGUE = {
    measure.name: measure
    for measure in (
        _define_major_measure(family, region, in_diameters)
        for region, in_diameters, family in product(MAJOR_REGIONS, (False, True), MAJOR_FAMILIES)
    )
}
# The columns of a study's feature table.
STUDY_CATALOGUE = CATALOGUE | MAJOR_CATALOGUE
MAJOR_CONCEPTS = tuple(MAJOR_FAMILIES)
# Graziani et al.'s concepts. A new study has `MAJOR_CONCEPTS` before them.
DEFAULT_CONCEPTS = (
    "cti_median",
    "cti_mean",
    "curvature_median",
    "curvature_mean",
    "asd_median",
    "apd_mean",
)
