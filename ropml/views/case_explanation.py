"""The pictures and sentences that say why one photograph has its grade."""

from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib import colormaps

from ropml.inference.case_explanation import CaseExplanation
from ropml.inference.cases import CaseResult
from ropml.inference.edit_search import SHAM, Factors
from ropml.measures import MAJOR_CONCEPTS, STUDY_CATALOGUE
from ropml.measures.major_vessels import QUADRANTS
from ropml.segmentation import Frame
from ropml.study.sign_reference import MeasureReference
from ropml.views.formatting import join_phrases

SIGN_LABELS = {"major_tortuosity": "Tortuosity", "major_width": "Width"}
# For each factor: the words for less and for more.
EDIT_WORDS = (("narrower", "wider"), ("less curved", "more curved"))
VESSEL_COLOURS = colormaps["plasma"](np.linspace(0.15, 1, 256), bytes=True)[:, :3]
SIGNED_COLOURS = colormaps["RdBu_r"](np.arange(256), bytes=True)[:, None, :3].copy()
BACKGROUND_BRIGHTNESS = 0.25  # of the grey photograph behind coloured vessels
UNTRACED_LEVEL = 110  # grey, for vessels too short to measure
# A colour scale ends at this multiple of the measure's training maximum. Thin vessels bend more
# sharply than the major ones.
SCALE_FACTORS = {"major_tortuosity": 2.0, "major_width": 1.0}
FALLBACK_SCALE_PERCENTILE = 99  # without a reference, the colour scale ends here
MIN_CONTRIBUTION = 0.5  # log-odds: a smaller one is not described as carrying the decision
MIN_BAR_SCALE = 4.0  # log-odds at a bar's end, so that small contributions get short bars
LEADING_FRACTION = 0.5  # of the largest quadrant's contribution, for another to be named with it
MARK_HEIGHT, MARK_COLOUR = 44, (230, 159, 0)  # pixels; RGB
FONT = cv2.FONT_HERSHEY_SIMPLEX


class ColouredVessels(NamedTuple):
    """A picture, and a colour bar that runs from 0 to `maximum`."""

    label: str
    image: np.ndarray
    colour_bar: np.ndarray
    maximum: float
    unit: str


@dataclass(frozen=True, eq=False)
class ExplanationView:
    """What case_explanation.html needs. Images are 8-bit RGB, cropped to the retina's rows."""

    result: CaseResult
    explanation: CaseExplanation
    frame: Frame

    sign_labels = SIGN_LABELS

    def get_reference(self, name: str) -> MeasureReference | None:
        reference = self.explanation.reference
        return reference.measures.get(name) if reference else None

    def format_value(self, name: str, value: float | None = None) -> str:
        """Format `value`, by default this photograph's, with the unit of the measure `name`."""
        value = self.result.measurement.features.get(name) if value is None else value
        return "–" if value is None else f"{value:#.3g}\u00a0{STUDY_CATALOGUE[name].unit}"

    def compute_percentile(self, name: str) -> float | None:
        value, reference = self.result.measurement.features.get(name), self.get_reference(name)
        return reference.compute_percentile(value) if reference and value is not None else None

    def format_percentile(self, name: str) -> str:
        percentile, reference = self.compute_percentile(name), self.get_reference(name)
        if percentile is None or reference is None:
            return "–"
        value = self.result.measurement.features[name]
        if not reference.percentiles[0] <= value <= reference.percentiles[-1]:
            return f"{'above' if percentile else 'below'} all {reference.image_count}"
        return f"{percentile:.0f}"

    @property
    def bar_scale(self) -> float:
        edits = self.explanation.edits
        return max([MIN_BAR_SCALE, *map(abs, edits.contributions.values() if edits else ())])

    def draw_coloured_vessels(self) -> list[ColouredVessels]:
        """Colour the vessels by each sign, on a scale that all of a study's cases share."""
        grey = cv2.cvtColor(self.result.working_photo, cv2.COLOR_RGB2GRAY)
        levels = cv2.convertScaleAbs(grey, alpha=BACKGROUND_BRIGHTNESS)
        pixels = self.result.vessel_map.pixels
        vessel_indices = np.flatnonzero(pixels > 0)
        # Doubled, so that a vessel narrower than a pixel still shows its colour.
        opacity = np.minimum(pixels.take(vessel_indices) * np.float32(2 / 255), 1)[:, None]
        background = (1 - opacity) * levels.take(vessel_indices)[:, None]
        panels = []
        for name in MAJOR_CONCEPTS:
            values = self.explanation.local_measures[name].take(vessel_indices)
            reference = self.get_reference(name)
            maximum = float(
                SCALE_FACTORS[name] * reference.training_range.high
                if reference
                else np.nanpercentile(values, FALLBACK_SCALE_PERCENTILE)
            )
            indices = np.rint(255 * np.nan_to_num(values / maximum).clip(0, 1)).astype(int)
            colours = VESSEL_COLOURS.take(indices, axis=0)
            colours[np.isnan(values)] = UNTRACED_LEVEL
            image = cv2.cvtColor(levels, cv2.COLOR_GRAY2RGB)
            image.reshape(-1, 3)[vessel_indices] = np.rint(opacity * colours + background)
            image = crop_to_retina(image, self.frame)
            label, unit = SIGN_LABELS[name], STUDY_CATALOGUE[name].unit
            colour_bar = np.tile(VESSEL_COLOURS, (8, 1, 1))
            panels.append(ColouredVessels(label, image, colour_bar, maximum, unit))
        return panels

    def draw_edit_pair(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the original and the marked smallest edit: of the mask, if that was edited."""
        edits = self.explanation.edits
        assert edits and edits.smallest_edit
        edited_map = edits.smallest_edit.vessel_map
        assert edited_map.photo is not None
        pair = (
            (self.result.vessel_map.pixels, edited_map.pixels)
            if edits.edits_mask
            else (self.result.working_photo, edited_map.photo)
        )
        original, edited = (crop_to_retina(image, self.frame) for image in pair)
        description = describe_factors(edits.smallest_edit.factors) or "sham"
        return original, mark_as_edited(edited, description)

    def draw_quadrants(self) -> np.ndarray:
        """Tint each quadrant by its contribution: red adds to the score, and blue takes from it."""
        edits = self.explanation.edits
        assert edits
        contributions, (x, y) = edits.quadrant_contributions, np.rint(edits.centre).astype(int)
        scale = max(MIN_BAR_SCALE, *map(abs, contributions.values()))
        values = np.empty(self.frame.retina_mask.shape)
        for name, (x_sign, y_sign) in QUADRANTS.items():
            rows = slice(y, None) if y_sign > 0 else slice(y)
            columns = slice(x, None) if x_sign > 0 else slice(x)
            values[rows, columns] = contributions[name] / scale
        image = draw_signed_values(values, self.result.vessel_map.pixels)
        image[max(y - 1, 0) : y + 1] = image[:, max(x - 1, 0) : x + 1] = UNTRACED_LEVEL
        image *= self.frame.retina_mask[..., None]
        return crop_to_retina(image, self.frame)

    def describe_smallest_edit(self) -> str:
        edits, classification = self.explanation.edits, self.result.classification
        assert edits and classification
        if not (edit := edits.smallest_edit):
            widths, curvatures = (
                f"{low - 1:+.0%} or {high - 1:+.0%}"
                for low, high in zip(edits.min_factors, edits.max_factors, strict=True)
            )
            return (
                f"No edit in range changes its grade. It stays {classification.predicted_class} "
                f"at the limits: its vessels' width changed by {widths}, their curvature by "
                f"{curvatures}, or both."
            )
        if edit.factors == SHAM:
            return (
                f"Its grade is borderline: it becomes {edit.predicted_class} when its vessels are "
                "only redrawn, with neither sign changed."
            )
        return (
            f"It would be {edit.predicted_class} if its main vessels were "
            f"{describe_factors(edit.factors)}."
        )

    def describe_quadrants(self) -> str:
        edits = self.explanation.edits
        assert edits
        contributions = edits.quadrant_contributions
        largest = max(contributions.values(), key=abs)
        if abs(largest) < MIN_CONTRIBUTION:
            return f"No quadrant moves the score by as much as {MIN_CONTRIBUTION:g}."
        names = [
            name.replace("_", " ")
            for name in sorted(contributions, key=lambda name: -abs(contributions[name]))
            if contributions[name] / largest >= LEADING_FRACTION
        ]
        direction = "raised" if largest > 0 else "lowered"
        if len(names) == len(contributions):
            return f"The score is {direction} by all four quadrants, most by the {names[0]}."
        noun = "quadrants" if len(names) > 1 else "quadrant"
        return f"The score is {direction} most by the {join_phrases(names)} {noun}."


def draw_signed_values(values: np.ndarray, vessels: np.ndarray) -> np.ndarray:
    """Draw an 8-bit vessel map in black over `values`, which run from -1 (blue) to 1 (red)."""
    colours = cv2.applyColorMap((256 * (0.5 + 0.4 * values)).astype(np.uint8), SIGNED_COLOURS)
    return cv2.multiply(colours, cv2.cvtColor(255 - vessels, cv2.COLOR_GRAY2RGB), scale=1 / 255)


def describe_factors(factors: Factors) -> str:
    """Return a phrase such as "18% narrower", or "" for the sham edit."""
    return " and ".join(
        f"{abs(factor - 1):.0%} {words[factor > 1]}"
        for factor, words in zip(factors, EDIT_WORDS, strict=True)
        if factor != 1
    )


def mark_as_edited(image: np.ndarray, description: str) -> np.ndarray:
    """Return a grey or RGB `image` as RGB with a label in its pixels, which survives copying."""
    marked = np.dstack([image] * 3) if image.ndim == 2 else image.copy()
    text, margin = f"EDITED: {description}", MARK_HEIGHT // 4
    (text_width, _), _ = cv2.getTextSize(text, FONT, 1, 2)
    marked[:MARK_HEIGHT] = MARK_COLOUR
    cv2.rectangle(marked, (0, 0), (marked.shape[1] - 1, marked.shape[0] - 1), MARK_COLOUR, 6)
    font_scale = min(1, (marked.shape[1] - 2 * margin) / text_width)
    origin = margin, MARK_HEIGHT - margin
    return cv2.putText(marked, text, origin, FONT, font_scale, (0, 0, 0), 2, cv2.LINE_AA)


def crop_to_retina(image: np.ndarray, frame: Frame) -> np.ndarray:
    """Drop the rows above and below the retina."""
    return image[frame.retina_mask.any(axis=1)]
