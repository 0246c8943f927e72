"""Self-contained HTML pages, without scripts or external resources."""

import base64
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from imagecodecs import jpeg8_encode
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from ropml import __version__
from ropml.files import write_atomically
from ropml.views.figure_export import export_figure
from ropml.views.formatting import (
    describe_concept,
    format_estimate,
    format_number,
    get_concept_label,
)
from ropml.views.style import assign_colours

JPEG_QUALITY = 90


def render_page(template_name: str, path: Path, **context: Any) -> None:
    """Render a template with the variables in `context`, and write it to `path`."""
    write_text(path, render_fragment(template_name, context))


def render_fragment(template_name: str, context: Mapping[str, Any]) -> Markup:
    """Return the HTML that a template renders from the variables in `context`."""
    return Markup(_get_environment().get_template(template_name).render(context))


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, in UTF-8."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", errors="replace")


def save_figures(
    figures: Iterable[tuple[str, Figure]], output_directory: Path, trained_on: str
) -> dict[str, Path]:
    """Save each (name, figure) with `export_figure`, and return the PNG files' paths by name."""
    return {
        name: export_figure(name, figure, output_directory, trained_on).paths["png"]
        for name, figure in figures
    }


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("ropml.views"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "describe_concept": describe_concept,
        "encode_image": encode_image,
        "format_number": format_number,
        "get_concept_label": get_concept_label,
    }
    environment.globals |= {
        "assign_colours": assign_colours,
        "format_estimate": format_estimate,
        "render_fragment": render_fragment,
        "version": __version__,
    }
    environment.tests["missing"] = pd.isna
    return environment


def encode_image(image: Path | np.ndarray) -> str:
    """Return a data URI for a PNG or SVG file, or for uint8 pixels as JPEG."""
    if isinstance(image, Path):
        subtype = "svg+xml" if image.suffix == ".svg" else "png"
        return f"data:image/{subtype};base64,{base64.b64encode(image.read_bytes()).decode()}"
    encoded = jpeg8_encode(np.ascontiguousarray(image), JPEG_QUALITY)  # it releases the GIL
    return f"data:image/jpeg;base64,{base64.b64encode(encoded).decode()}"
