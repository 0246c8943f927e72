"""A `TableBlock`'s cells as text, for HTML and LaTeX."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ropml.views.blocks import TableBlock
from ropml.views.formatting import format_estimate, format_number, format_p_value


class FormattedColumn(NamedTuple):
    heading: str
    cells: list[str]
    is_numeric: bool

    @property
    def width(self) -> int:
        """The length of its longest cell, or of its heading's longest word."""
        return max(map(len, [*self.cells, *self.heading.split()]), default=0)

    @property
    def word_width(self) -> int:
        """The length of its longest word."""
        return max(map(len, " ".join([self.heading, *self.cells]).split()), default=0)


def format_columns(block: TableBlock, max_row_count: int | None = None) -> list[FormattedColumn]:
    """Format the first `max_row_count` rows, joining each estimate with its bounds."""
    table = block.table.iloc[:max_row_count].rename(columns=str)
    bounds = {
        heading: [f"{heading} low", f"{heading} high"]
        for heading in table
        if f"{heading} low" in table and f"{heading} high" in table
    }
    columns = []
    for heading in table.columns.drop([name for pair in bounds.values() for name in pair]):
        format_spec = block.formats.get(heading)
        if heading in bounds:
            estimates = table[[heading, *bounds[heading]]].itertuples(index=False)
            cells = [
                format_estimate(x, low, high, format_spec or "z.2f") for x, low, high in estimates
            ]
        else:
            cells = [_format_cell(value, format_spec) for value in table[heading].astype(object)]
        is_numeric = pd.api.types.is_any_real_numeric_dtype(table[heading])
        columns.append(FormattedColumn(heading, cells, is_numeric))
    return columns


def _format_cell(value: Any, format_spec: str | None) -> str:
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, str):
        return value
    if format_spec == "p":
        return format_p_value(value)
    return format_number(value, format_spec or ("z.2f" if isinstance(value, float) else ""))
