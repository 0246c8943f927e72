"""Find the batch axis and the channel axis of a PyTorch module's output.

Convolutions put the channels first, attention puts them last, and one model may permute between
the two. So the layout follows from the last module that ran and that requires one of them.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from torch import nn

from ropml.errors import InputError

PROBE_BATCH_SIZES = (2, 3)
COLOUR_CHANNEL_COUNTS = (1, 3)
CHANNELS_FIRST_TYPE_NAME = re.compile(r"[123]d$|^GroupNorm$")
CHANNELS_LAST_TYPES = (nn.LayerNorm, nn.Linear, nn.MultiheadAttention, nn.RMSNorm, nn.RNNBase)


class OutputLayout(NamedTuple):
    """The output shape of a module that requires a channel axis."""

    shape: tuple[int, ...]
    channel_axis: int  # 1 or -1


def get_required_channel_axis(module: nn.Module) -> int | None:
    """Return 1 or -1, or None if `module` accepts either layout."""
    if any(CHANNELS_FIRST_TYPE_NAME.search(base.__name__) for base in type(module).__mro__):
        return 1
    return -1 if isinstance(module, CHANNELS_LAST_TYPES) else None


def has_colours_last(shape: Sequence[int]) -> bool:
    """Whether `shape` can only be (image_count, height, width, colour channels)."""
    return (
        len(shape) == 4
        and shape[3] in COLOUR_CHANNEL_COUNTS
        and shape[1] not in COLOUR_CHANNEL_COUNTS
    )


def infer_channel_axis(shape: tuple[int, ...], previous: OutputLayout | None) -> int:
    """Return 1 or -1 for an output of this `shape`, computed after the output `previous`."""
    if previous is None:
        return -1 if len(shape) < 4 or has_colours_last(shape) else 1
    if previous.channel_axis == 1 and len(shape) == len(previous.shape):
        batch_size, channel_count, *sizes = previous.shape
        return -1 if previous.shape != shape == (batch_size, *sizes, channel_count) else 1
    channel_count = previous.shape[previous.channel_axis]
    return 1 if shape[1] == channel_count != shape[-1] else -1


def find_batch_axis(name: str, shapes: Sequence[Sequence[int]]) -> int:
    """Return the batch axis of the layer `name`, from its output shapes at PROBE_BATCH_SIZES."""
    for axis, sizes in enumerate(zip(*shapes, strict=True)):
        if sizes == PROBE_BATCH_SIZES:
            return axis
    raise InputError(
        f"Layer {name!r} returns shape {tuple(shapes[0])} for {PROBE_BATCH_SIZES[0]} images, so "
        "no axis indexes the images. Choose a layer that returns one array per image."
    )
