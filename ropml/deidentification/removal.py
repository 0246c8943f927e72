"""De-identification of a photograph: masking of its surround, and inpainting of its text."""

from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from ropml.deidentification.detection import find_text_mask
from ropml.deidentification.surround import find_retina_mask
from ropml.images.mirroring import mirror_image, needs_mirroring
from ropml.parallel import submit_task

VERSION = 4  # increment when any output pixel changes, so that studies reimport their photographs
TEXT_NOT_REMOVED = "text not removed"
MAX_PASSES = 3
MAX_TEXT_FRACTION = 0.25  # of the retina; beyond it, too many vessels would be missing
INPAINTING_SIZE = 320  # inpainted pixels are smooth, so they are computed at this size
DIFFUSION_STEPS = 12  # at each level of the pyramid
FEATHER_WIDTH = 2  # pixels at that size


@dataclass(frozen=True, eq=False)
class DeidentifiedPhoto:
    """The result of `deidentify_photo`.

    Attributes:
        pixels: 8-bit RGB of shape (height, width, 3). All zero if `problem` is set.
        visible_mask: Shape (height, width). True on the retina, except where text was inpainted.
        has_text: Whether text was found over the retina.
        problem: `TEXT_NOT_REMOVED`, or "" on success.
    """

    pixels: np.ndarray
    visible_mask: np.ndarray
    has_text: bool = False
    problem: str = ""

    def clean_mask(self, mask: np.ndarray) -> np.ndarray:
        """Zero a vessel mask on the surround and under text, which may be labelled as vessel.

        Args:
            mask: Shape (height, width).

        Returns:
            A copy of `mask` that is zero outside `visible_mask`.
        """
        return mask * self.visible_mask


def deidentify_photo(
    photo: np.ndarray, text_mask: np.ndarray | None = None, mirror_equivariant: bool = False
) -> DeidentifiedPhoto:
    """Set the surround of a photograph to black, and inpaint text over its retina.

    The result is searched for text again. If some remains after `MAX_PASSES`, or text covers more
    than `MAX_TEXT_FRACTION` of the retina, the `problem` is `TEXT_NOT_REMOVED`.

    Args:
        photo: 8-bit RGB pixels of shape (height, width, 3).
        text_mask: The result of `find_text_mask(photo)`, if the caller already has it.
        mirror_equivariant: Whether a mirrored photograph must get exactly the mirrored surround.
            Text is always searched for as it is written.

    Returns:
        The de-identified pixels, with the mask of the retina that remains visible.
    """
    get_text_mask = submit_task(lambda: find_text_mask(photo) if text_mask is None else text_mask)
    if mirror_equivariant and needs_mirroring(photo):
        retina_mask = mirror_image(find_retina_mask(photo[:, ::-1]))
    else:
        retina_mask = find_retina_mask(photo)
    pixels = cv2.copyTo(photo, retina_mask.view(np.uint8))
    # Detection includes the surround, where a line's start gives context for its end.
    inpainted_mask = retina_mask & get_text_mask()
    if not inpainted_mask.any():
        return DeidentifiedPhoto(pixels, retina_mask)
    for _ in range(MAX_PASSES):
        if np.count_nonzero(inpainted_mask) > MAX_TEXT_FRACTION * np.count_nonzero(retina_mask):
            break
        pixels = cv2.copyTo(
            _inpaint(photo, inpainted_mask, retina_mask), retina_mask.view(np.uint8)
        )
        remaining_mask = find_text_mask(pixels) & retina_mask
        if not remaining_mask.any():
            return DeidentifiedPhoto(pixels, retina_mask & ~inpainted_mask, has_text=True)
        inpainted_mask |= remaining_mask
    return DeidentifiedPhoto(
        np.zeros_like(photo), np.zeros_like(retina_mask), has_text=True, problem=TEXT_NOT_REMOVED
    )


def _inpaint(photo: np.ndarray, text_mask: np.ndarray, retina_mask: np.ndarray) -> np.ndarray:
    """Replace the text with a smooth interpolation of the retina around it.

    No pixel under `text_mask` contributes, and the result has no edge to be traced as a vessel.
    """
    height, width = photo.shape[:2]
    scale = min(1, INPAINTING_SIZE / max(height, width))

    def downscale(image: np.ndarray) -> np.ndarray:
        return cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)

    # The erosion leaves out the rim, which is darker or brighter than the retina beside it.
    interior = cv2.erode(downscale(retina_mask.view(np.uint8) * 255), np.ones((7, 7), np.uint8))
    small_text = downscale(text_mask.view(np.uint8) * 255)
    weights = ((interior == 255) & (small_text == 0)).astype(np.float32)
    source = downscale(cv2.copyTo(photo, (~text_mask).view(np.uint8)))
    fill = _interpolate_gaps(
        cv2.merge([*(plane * weights for plane in cv2.split(source)), weights])
    )

    kernel_size = (2 * FEATHER_WIDTH + 1,) * 2
    feather = cv2.blur(cv2.dilate(small_text, np.ones(kernel_size, np.uint8)), kernel_size)
    feather = cv2.resize(feather, (width, height))
    feather[text_mask] = 255
    rows = feather.any(axis=1)  # blending leaves the other rows unchanged
    opacity = feather[rows] / np.float32(255)
    # Dithering hides the bands between grey levels, which would be traced as vessels too.
    dither = cv2.merge([_generate_dither(height, width)[rows]] * 3)
    fill = cv2.convertScaleAbs(cv2.resize(fill, (width, height))[rows] + dither)
    result = photo.copy()
    result[rows] = cv2.blendLinear(fill, photo[rows], opacity, 1 - opacity)
    return result


@lru_cache(maxsize=1)
def _generate_dither(height: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).random((height, width), np.float32) * 3 - 1.5


def _interpolate_gaps(weighted: np.ndarray) -> np.ndarray:
    """Fill gaps by diffusion, from coarse to fine on a Gaussian pyramid.

    Args:
        weighted: RGB multiplied by a weight in 0..1, with that weight as the fourth channel.

    Returns:
        RGB, taken from coarser levels where the weight is low.
    """
    height, width = weighted.shape[:2]
    colours, weights = weighted[..., :3], weighted[..., 3:]
    if max(height, width) <= 2:
        return np.zeros_like(colours) + colours.sum(axis=(0, 1)) / max(weights.sum(), 1e-9)
    result = cv2.pyrUp(_interpolate_gaps(cv2.pyrDown(weighted)), dstsize=(width, height))
    gain = 1 / np.maximum(weights, 0.5)
    # Broadcasting over three channels is several times slower than repeating them.
    source_colours = cv2.cvtColor(weighted, cv2.COLOR_RGBA2RGB) * cv2.merge([gain] * 3)
    gap_weights = cv2.merge([1 - weights * gain] * 3)
    # Diffusion joins the fill to its border. A step there would be traced as a vessel.
    for _ in range(DIFFUSION_STEPS):
        result = cv2.blur(result, (3, 3))
        result *= gap_weights
        result += source_colours
    return result
