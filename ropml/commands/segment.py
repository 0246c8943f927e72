"""`ropml segment`: the vessels and the optic disc of each photograph."""

from collections.abc import Mapping
from pathlib import Path

import click

from ropml.commands.outputs.accumulating import ResultDirectory, Row
from ropml.commands.paths import FILE_OR_DIRECTORY
from ropml.commands.photos import (
    add_rectangular_field_option,
    add_results_option,
    add_weights_option,
    echo_rectangular_field_hint,
    map_on_all_cores,
)
from ropml.errors import UNREADABLE, InputError

# Tables from every version begin with these columns.
LEADING_COLUMNS = ("image", "problem", "disc_x", "disc_y", "disc_diameter", "mask", "overlay")
COLUMNS = (*LEADING_COLUMNS, "quality_score", "shows_posterior_pole")
FILE_TEMPLATES = {"overlay": "overlays/{}.png", "mask": "masks/{}.png"}


@click.command()
@click.argument("photos", metavar="PHOTO...", nargs=-1, required=True, type=FILE_OR_DIRECTORY)
@add_results_option
@add_weights_option
@add_rectangular_field_option
def command(
    photos: tuple[Path, ...], output_directory: Path, weights: Path | None, rectangular_field: bool
) -> None:
    """Segment the vessels and locate the optic disc, at each photograph's resolution.

    A PHOTO may be a directory. Writes masks/, overlays/ and segmentation.csv. An ungradable
    photograph gets a reason in the table's `problem` column and no mask.
    """
    import pandas as pd

    from ropml.cohort.image_paths import list_image_paths
    from ropml.deidentification import deidentify_photo
    from ropml.images import read_photo, write_png
    from ropml.runtime.fingerprints import compute_fingerprint
    from ropml.segmentation import BUNDLED_WEIGHTS, draw_overlay, load_segmenter
    from ropml.segmentation.posterior_pole import NO_POSTERIOR_POLE
    from ropml.segmentation.segmenter import override_problem

    photo_paths = list_image_paths(photos)
    results = ResultDirectory(output_directory, "segmentation.csv", LEADING_COLUMNS, FILE_TEMPLATES)
    results.check_conflicts(photo_paths)
    load_segmenter(weights)  # before the workers, so that invalid weights fail only here
    model_id = compute_fingerprint(weights or BUNDLED_WEIGHTS)

    def segment_photo(path: Path, output_paths: Mapping[str, Path]) -> Row:
        try:
            pixels = read_photo(path)
        except InputError as error:
            return {"problem": UNREADABLE, "error": str(error)}
        photo, segmenter = deidentify_photo(pixels), load_segmenter(weights)
        result = override_problem(segmenter(photo.pixels, rectangular_field), photo.problem)
        overlay = draw_overlay(photo.pixels, result.vessels, result.disc, result.disc_diameter)
        write_png(output_paths["overlay"], overlay)
        row: Row = {
            "problem": result.problem,
            "quality_score": result.quality_score,
            "shows_posterior_pole": result.shows_posterior_pole,
        }
        if not row["problem"]:
            write_png(output_paths["mask"], result.vessels)
        if result.disc and result.disc_diameter:
            x, y, diameter = (round(value, 1) for value in (*result.disc, result.disc_diameter))
            row |= {"disc_x": x, "disc_y": y, "disc_diameter": diameter}
        return row

    def make_table(rows: list[Row]) -> pd.DataFrame:
        return pd.DataFrame(rows, columns=COLUMNS).assign(model=model_id)

    rows, errors = results.add_results(
        photo_paths, segment_photo, make_table, "Segmenting", map_on_all_cores
    )
    table_path = output_directory / results.table_name
    for row in rows:
        if not (row["problem"] or row["shows_posterior_pole"]):
            click.echo(f"{row['image']}: segmented, but shows {NO_POSTERIOR_POLE} for grading")
        elif row["problem"] or "disc_x" not in row:
            click.echo(f"{row['image']}: {row['problem'] or 'no optic disc found'}")
    echo_rectangular_field_hint(rows)
    click.echo(f"Segmented {sum('mask' in row for row in rows)} of {len(rows)}: {table_path}")
    if errors:
        raise InputError("\n".join(errors))
