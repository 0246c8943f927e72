"""Look up a layer by its name or its path."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import TypeVar

from ropml.errors import InputError

Layer = TypeVar("Layer")


def find_layer(layers_by_path: Mapping[str, Layer], name: str, separator: str) -> Layer:
    """Return the layer whose path is `name`, or the only one whose path ends in `name`."""
    if name in layers_by_path:
        return layers_by_path[name]
    paths = [path for path in layers_by_path if path.endswith(separator + name)]
    if len({id(layers_by_path[path]) for path in paths}) == 1:
        return layers_by_path[paths[0]]
    if paths:
        raise InputError(f"Layer name {name!r} is ambiguous. Use one of {', '.join(paths)}.")
    names = {path if separator in name else path.split(separator)[-1] for path in layers_by_path}
    suggestions = ", ".join(get_close_matches(name, names, n=4, cutoff=0))
    raise InputError(f"`model` has no layer {name!r}. The nearest names are {suggestions}.")
