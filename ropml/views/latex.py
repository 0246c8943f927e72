"""Tables and text as LaTeX."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from ropml.views.table_formatting import FormattedColumn

REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    # After a row's end, a bracket or an asterisk would be read as an argument.
    | {character: f"{{{character}}}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
    # pdfLaTeX has no definition for these.
    | {
        character: f"${command}$"
        for character, command in {
            "−": "-",
            "≥": r"\geq",
            "≤": r"\leq",
            "≈": r"\approx",
            "α": r"\alpha",
            "β": r"\beta",
            "κ": r"\kappa",
            "λ": r"\lambda",
            "μ": r"\mu",
            "σ": r"\sigma",
            "Δ": r"\Delta",
        }.items()
    }
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)
# The characters in a line of the article class, by font size.
LINE_CHARACTERS = {"footnotesize": 76, "scriptsize": 83, "tiny": 98}
CELL_PADDING = 2  # characters
MIN_WIDTH = 5  # characters; a short heading is often in capitals, which are wider
INTERVAL_PATTERN = re.compile(r"\([-+\d.%\\]+ to [-+\d.%\\]+\)")
INTERVAL_SCALE = 0.82  # its punctuation is narrow
MAX_FLOAT_LINES = 40  # a longer table must break across pages


def escape_latex(text: str) -> str:
    """Return LaTeX that prints `text` literally."""
    return re.sub(r"-(?=-)", "-{}", text.translate(REPLACEMENTS))


def format_latex_table(name: str, caption: str, columns: Sequence[FormattedColumn]) -> str:
    """Return a `table`, or a `longtable` if it exceeds a page. Its label is `tab:NAME`."""
    min_width = sum(map(_compute_min_width, columns))
    size = next((size for size, width in LINE_CHARACTERS.items() if min_width <= width), "tiny")
    specification, line_count = _lay_out_columns(columns, LINE_CHARACTERS[size])
    style = rf"\{size}\setlength{{\tabcolsep}}{{3pt}}"
    label = re.sub(r"[^\w-]", "-", name, flags=re.ASCII)
    title = rf"\caption{{{escape_latex(caption)}}}\label{{tab:{label}}}"
    header = [r"\toprule", _format_row(column.heading for column in columns), r"\midrule"]
    rows = [_format_row(row) for row in zip(*(column.cells for column in columns), strict=True)]
    if line_count > MAX_FLOAT_LINES:
        opening = [f"{{{style}", rf"\begin{{longtable}}{{{specification}}}", rf"{title} \\"]
        opening += [*header, r"\endfirsthead", *header, r"\endhead"]
        closing = [r"\end{longtable}}"]
    else:
        opening = [r"\begin{table}[htbp]", rf"\centering{style}", title]
        opening += [rf"\begin{{tabular}}{{{specification}}}", *header]
        closing = [r"\end{tabular}", r"\end{table}"]
    preamble = r"% Needs \usepackage{array,booktabs,longtable}"
    return "\n".join([preamble, *opening, *rows, r"\bottomrule", *closing, ""])


def _format_row(cells: Iterable[str]) -> str:
    row = " & ".join(map(escape_latex, cells))
    return INTERVAL_PATTERN.sub(lambda match: match[0].replace(" ", "~"), row) + r" \\"


def _compute_min_width(column: FormattedColumn) -> float:
    """Return the width, with padding, that fits each word and each confidence interval."""
    intervals = INTERVAL_PATTERN.findall(" ".join(column.cells))
    interval_width = INTERVAL_SCALE * max(map(len, intervals), default=0)
    return CELL_PADDING + max(column.word_width, interval_width, MIN_WIDTH)


def _lay_out_columns(columns: Sequence[FormattedColumn], line_width: int) -> tuple[str, int]:
    """Return a column specification that fits the line, and an estimate of the table's lines."""
    row_count = len(columns[0].cells)
    natural_widths = [max(column.width, len(column.heading)) for column in columns]
    if sum(natural_widths) + CELL_PADDING * len(columns) <= line_width:
        return "".join("r" if column.is_numeric else "l" for column in columns), row_count
    # Each column gets its longest word, and a part of the rest in proportion to its longest cell.
    word_widths = np.array([_compute_min_width(column) for column in columns])
    cell_widths = np.array([column.width for column in columns])
    excess = np.maximum(cell_widths + CELL_PADDING - word_widths, 1)
    widths = word_widths + max(line_width - word_widths.sum(), 0) * excess / excess.sum()
    specification = "".join(
        rf">{{\ragged{'left' if column.is_numeric else 'right'}\arraybackslash}}"
        rf"p{{\dimexpr{np.floor(1000 * fraction) / 1000}\linewidth-2\tabcolsep}}"
        for column, fraction in zip(columns, widths / widths.sum(), strict=True)
    )
    lengths = np.array([list(map(len, column.cells)) for column in columns]).T
    return specification, int(np.ceil(lengths / (widths - CELL_PADDING)).max(axis=1).sum())
