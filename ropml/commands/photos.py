"""What the commands that take photographs share: their options, and the use of all cores."""

from collections.abc import Callable, Mapping, Sequence

import click

from ropml.commands.paths import FILE_OR_DIRECTORY, NEW_DIRECTORY
from ropml.parallel import (
    MAX_THREADS,
    Item,
    Result,
    choose_process_count,
    collect_results,
    map_in_threads,
)

PHOTOS_PER_PROCESS = 20  # starting a process costs about half as much as segmenting this many

add_weights_option = click.option(
    "--weights",
    type=FILE_OR_DIRECTORY,  # not resolved: a symlink's target may lack the .keras suffix
    metavar="FILE",
    help="A fine-tuned segmenter's .keras file.  [default: the bundled segmenter]",
)
add_rectangular_field_option = click.option(
    "--rectangular-field",
    is_flag=True,
    help="The camera's images show no round rim. Otherwise such an image is rejected as a crop.",
)
add_results_option = click.option(
    "--out",
    "output_directory",
    required=True,
    type=NEW_DIRECTORY,
    help="The directory to add results to.",
)


def map_on_all_cores(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> list[Result]:
    """Apply `function` to an item for each photograph, and return the results in order.

    A fifth of the work holds the GIL, so processes replace threads where more than `MAX_THREADS`
    can be kept busy. `function` is then pickled for each item.
    """
    process_count = choose_process_count(len(items), PHOTOS_PER_PROCESS)
    if process_count <= MAX_THREADS:
        return map_in_threads(function, items, description)
    from ropml.runtime.workers import Workers

    results = Workers().starmap(function, zip(items), n_jobs=process_count)
    return collect_results(results, len(items), description)


def echo_rectangular_field_hint(rows: Sequence[Mapping[str, object]]) -> None:
    """Name --rectangular-field if most `rows` have the problem that it removes."""
    from ropml.segmentation.field_detection import CROPPED_FIELD

    if sum(row["problem"] == CROPPED_FIELD for row in rows) > len(rows) / 2:
        click.echo("If these are whole images from a rimless camera, pass --rectangular-field.")
