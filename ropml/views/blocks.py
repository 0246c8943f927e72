"""The content of a document as data. `ropml.views.document` renders and exports it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Note:
    """A paragraph in small print."""

    text: str


@dataclass(frozen=True)
class Notice:
    """A highlighted warning."""

    text: str


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str]


@dataclass(frozen=True, eq=False)
class FigureBlock:
    """A figure, which is exported as figures/NAME.png, .svg and .pdf."""

    name: str
    caption: str
    figure: Figure


@dataclass(frozen=True, eq=False)
class TableBlock:
    """A table, which is exported as tables/NAME.csv and .tex.

    Attributes:
        name: The files' stem, which no other table of the document may have.
        caption: A description that is complete without the page.
        table: Unformatted values; its index is ignored. The columns "X", "X low" and "X high" are
            displayed as one: an estimate with its confidence interval.
        formats: A format specification by column, or "p" for a p-value. Floats default to "z.2f".
        links: By column, the id of the element that each row's cell links to, or "" for none.
    """

    name: str
    caption: str
    table: pd.DataFrame
    formats: Mapping[str, str] = field(default_factory=dict)
    links: Mapping[str, Sequence[str]] = field(default_factory=dict)


@dataclass(frozen=True)
class TextFile:
    """A link to `text`, which is exported as the file `name`."""

    name: str
    caption: str
    text: str


@dataclass(frozen=True, eq=False)
class Fragment:
    """The HTML that the template `template_name` renders from `context`."""

    template_name: str
    context: Mapping[str, Any]


@dataclass(frozen=True, eq=False)
class Details:
    """Blocks that are hidden until the reader opens `title`. They are always printed."""

    title: str
    blocks: Sequence["Block"]


# A string is a paragraph.
Block: TypeAlias = (
    str
    | Heading
    | Note
    | Notice
    | BulletList
    | FigureBlock
    | TableBlock
    | TextFile
    | Fragment
    | Details
)


@dataclass(frozen=True, eq=False)
class Section:
    """One entry of a document's navigation.

    Attributes:
        anchor: Its HTML id.
        title: Its heading, which is also its label in the navigation.
        blocks: Its content.
        alerts: Sentences that a study report's summary shows, with a link to this section.
    """

    anchor: str
    title: str
    blocks: Sequence[Block]
    alerts: Sequence[str] = ()


def iterate_blocks(blocks: Iterable[Block]) -> Iterator[Block]:
    """Yield `blocks` in reading order, including those inside `Details`."""
    for block in blocks:
        yield block
        if isinstance(block, Details):
            yield from iterate_blocks(block.blocks)


def select_estimate(
    rows: pd.DataFrame, heading: str, columns: Sequence[str] = ("value", "low", "high")
) -> pd.DataFrame:
    """Return the estimate and bounds in `columns`, named for a `TableBlock`'s column `heading`."""
    return rows[list(columns)].set_axis([heading, f"{heading} low", f"{heading} high"], axis=1)
