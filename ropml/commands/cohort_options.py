"""The options for a cohort's location and format, shared by several commands."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import click

from ropml.commands.paths import DIRECTORY, FILE


def _parse_grades(
    ctx: click.Context, option: click.Parameter, pairs: tuple[str, ...]
) -> dict[str, str]:
    grades: dict[str, str] = {}
    for pair in pairs:
        code, separator, name = pair.rpartition("=")
        if not separator or ("," in code and "=" in code) or grades.setdefault(code, name) != name:
            raise click.BadParameter(f"{pair!r}: give each grade once, as in --grade 1=normal")
    return grades


def parse_classes(
    ctx: click.Context, option: click.Parameter, names: str | None
) -> tuple[str, ...]:
    return tuple(name.strip() for name in (names or "").split(",") if name.strip())


def _parse_pattern(
    ctx: click.Context, option: click.Parameter, text: str | None
) -> re.Pattern[str] | None:
    try:
        return re.compile(text) if text else None
    except re.error as error:
        raise click.BadParameter(f"not a regular expression: {error}") from None


def _make_column_option(contents: str) -> dict[str, Any]:
    return {"metavar": "NAME", "help": f"Column of {contents}."}


# By field of ropml.cohort.CohortSource, which is slow to import.
OPTIONS: dict[str, dict[str, Any]] = {
    "images": {"type": DIRECTORY, "help": "Directory of photographs, searched recursively."},
    "labels": {
        "type": FILE,
        "help": "Grading sheet: CSV, TSV or Excel. Without it, each class is a directory.",
    },
    "masks": {"type": DIRECTORY, "help": "Your own vessel masks, named like the photographs."},
    "layout": {
        "type": click.Choice(["farfum-rop", "ostrava"]),
        "help": "A public cohort, as downloaded.",
    },
    "sheet": {"metavar": "NAME", "help": "Worksheet that holds the grades."},
    "encoding": {
        "metavar": "NAME",
        "help": "Encoding of a CSV or TSV file that is not Unicode, such as cp1252.",
    },
    "image_column": _make_column_option("file names, or of directories of photographs"),
    "patient_column": _make_column_option("patient ids"),
    "label_column": _make_column_option("grades"),
    "vote_columns": _make_column_option("one grader's grades; repeat for each")
    | {"multiple": True},
    "grader_column": _make_column_option("graders, where each has their own rows"),
    "eye_column": _make_column_option("eyes"),
    "visit_column": _make_column_option("visits"),
    "date_column": _make_column_option("examination dates"),
    "split_column": _make_column_option('your own train/test split; "" to ignore it'),
    "keep": _make_column_option("further values to copy into the study; repeatable")
    | {"multiple": True},
    "keep_measurements": {
        "metavar": "NAME",
        "multiple": True,
        "help": "Like --keep, for a measurement whose numbers look like ids. Repeatable.",
    },
    "grades": {
        "metavar": "GRADE=CLASS",
        "multiple": True,
        "callback": _parse_grades,
        "help": "Class of a grade, as in 1=normal; 0= means no grade. Repeatable.",
    },
    "classes": {
        "metavar": "A,B,C",
        "callback": parse_classes,
        "help": "Classes in order, mildest first.",
    },
    "each_image_is_a_patient": {
        "is_flag": True,
        "help": "Declare that no patient has two photographs.",
    },
    "patient_pattern": {
        "metavar": "REGEX",
        "callback": _parse_pattern,
        "help": "Extracts the patient id from an image's name, as in '([^/_]+)_[^/]*$'.",
    },
    "fill_down": {"is_flag": True, "help": "An empty patient cell repeats the one above."},
    "similar_ids": {
        "type": click.Choice(["same", "different"]),
        "help": "Whether ids such as 007 and 7 are one patient.",
    },
    "date_order": {
        "type": click.Choice(["dmy", "mdy", "ymd"]),
        "help": "Order of day, month and year in dates such as 01/02/2024.",
    },
    "decimal_mark": {
        "type": click.Choice(["point", "comma"]),
        "help": "Decimal mark, for numbers such as 1,057 that are valid with either.",
    },
    "include_other_diseases": {
        "is_flag": True,
        "help": "With --layout ostrava, also use the eyes with diseases other than ROP.",
    },
    "max_unreadable": {
        "type": click.FloatRange(0, 1),
        "metavar": "FRACTION",
        "help": "Largest fraction of unreadable photographs.  [default: 0.2]",
    },
}
FLAGS = {name: "--" + name.replace("_", "-") for name in OPTIONS} | {
    "vote_columns": "--vote-column",
    "keep_measurements": "--keep-measurement",
    "grades": "--grade",
}


def add_options(
    options: Mapping[str, dict[str, Any]], flags: Mapping[str, str] = FLAGS
) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Return a decorator that adds `options`: the arguments of `click.option`, by field name."""

    def decorate_command(command: Callable[..., None]) -> Callable[..., None]:
        for name, settings in reversed(list(options.items())):
            click.option(flags[name], name, **settings)(command)
        return command

    return decorate_command


def add_source_field_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass the command `source_fields`: the `CohortSource` fields given."""

    @functools.wraps(command)
    def pass_fields(*args: Any, **options: Any) -> None:
        values = {name: options.pop(name) for name in OPTIONS}
        fields = {
            name: value
            for name, value in values.items()
            if value is not False and value not in (None, (), {})
        }
        command(*args, source_fields=fields, **options)

    return add_options(OPTIONS)(pass_fields)


def add_source_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options, and pass `source`: a `CohortSource`, or None without --images."""

    @functools.wraps(command)
    def pass_source(*args: Any, source_fields: dict[str, Any], **options: Any) -> None:
        source = None
        if "images" in source_fields:
            from ropml.cohort import CohortSource

            source = CohortSource(**source_fields)
        elif source_fields:
            raise click.UsageError(f"{FLAGS[next(iter(source_fields))]} needs --images.")
        command(*args, source=source, **options)

    return add_source_field_options(pass_source)
