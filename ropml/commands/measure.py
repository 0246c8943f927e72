"""`ropml measure`: the major-vessel measures and the 143 features of each photograph."""

from collections.abc import Sequence
from pathlib import Path

import click

from ropml.commands.outputs.accumulating import Row
from ropml.commands.outputs.publishing import check_output_file, publish_file
from ropml.commands.paths import DIRECTORY, FILE_OR_DIRECTORY, NEW_FILE
from ropml.commands.photos import (
    add_rectangular_field_option,
    add_weights_option,
    echo_rectangular_field_hint,
    map_on_all_cores,
)
from ropml.errors import UNREADABLE, InputError

TABLE_SIGNATURE = rb"image,problem,major_width,"
UNUSABLE_MASK = "unusable mask"


@click.command()
@click.argument("photos", metavar="PHOTO...", nargs=-1, required=True, type=FILE_OR_DIRECTORY)
@click.option("--out", "output_path", required=True, type=NEW_FILE, help="The CSV file to write.")
@click.option(
    "--artery-masks",
    "artery_directory",
    type=DIRECTORY,
    help="A directory of artery masks, named like the photographs. Adds arterial_tortuosity.",
)
@click.option(
    "--vein-masks",
    "vein_directory",
    type=DIRECTORY,
    help="The same for veins; give both options or neither. Adds venous_width.",
)
@add_weights_option
@add_rectangular_field_option
def command(
    photos: tuple[Path, ...],
    output_path: Path,
    artery_directory: Path | None,
    vein_directory: Path | None,
    weights: Path | None,
    rectangular_field: bool,
) -> None:
    """Measure the vessels of photographs, or directories of them: one row per photograph.

    Writes major_width and major_tortuosity, also by quadrant and in disc diameters, and the 143
    features. Lengths are in working pixels: the field of view is 640 across. An ungradable
    photograph gets a reason in the `problem` column and no measures.
    """
    import pandas as pd

    from ropml.cohort.image_paths import list_image_paths
    from ropml.files import write_csv
    from ropml.inference.photo_measures import InvalidMaskError, list_columns, measure_photo_row
    from ropml.inference.vessel_maps import QUALITY_COLUMNS
    from ropml.runtime.fingerprints import compute_fingerprint
    from ropml.segmentation import BUNDLED_WEIGHTS, load_segmenter

    if output_path.suffix.lower() != ".csv":
        raise InputError(f"--out must end in .csv; received {output_path}.")
    check_output_file(output_path, "--out", TABLE_SIGNATURE, is_private=True)
    photo_paths = list_image_paths(photos)
    mask_paths: dict[Path, dict[str, Path]] = {}
    if artery_directory and vein_directory:
        photo_paths = _exclude_masks(photo_paths, artery_directory, vein_directory)
        mask_paths = _pair_masks(photo_paths, artery_directory, vein_directory)
    elif artery_directory or vein_directory:
        raise InputError("Expected both --artery-masks and --vein-masks, or neither; received one.")
    load_segmenter(weights)  # before the workers, so that invalid weights fail only here

    def measure_row(job: tuple[Path, dict[str, Path]]) -> Row:
        path, mask_arguments = job
        row: Row = {"image": str(path), "problem": ""}
        try:
            return row | measure_photo_row(
                path, **mask_arguments, weights=weights, rectangular_field=rectangular_field
            )
        except InvalidMaskError as error:
            return row | {"problem": UNUSABLE_MASK, "error": f"{path}: {error}"}
        except InputError as error:
            return row | {"problem": UNREADABLE, "error": str(error)}

    jobs = [(path, mask_paths.get(path, {})) for path in photo_paths]
    rows = map_on_all_cores(measure_row, jobs, "Measuring")
    columns = ["image", "problem", *list_columns(bool(mask_paths)), *QUALITY_COLUMNS]
    table = pd.DataFrame(rows, columns=columns)
    with publish_file(output_path, is_private=True) as temporary_path:
        write_csv(
            table.assign(model=compute_fingerprint(weights or BUNDLED_WEIGHTS)), temporary_path
        )
    for path, row in zip(photo_paths, rows, strict=True):
        if row["problem"] or "major_width_dd" not in row:
            click.echo(f"{path}: {row['problem'] or 'no optic disc found'}")
        if mask_paths and path not in mask_paths:
            click.echo(f"{path}: no artery mask or no vein mask")
    echo_rectangular_field_hint(rows)
    click.echo(f"Measured {sum(not row['problem'] for row in rows)} of {len(rows)}: {output_path}")
    if errors := [row["error"] for row in rows if "error" in row]:
        raise InputError("\n".join(errors))


def _exclude_masks(photo_paths: Sequence[Path], *mask_directories: Path) -> list[Path]:
    """A PHOTO directory may contain the mask directories."""
    return [
        path for path in photo_paths if set(mask_directories).isdisjoint(path.resolve().parents)
    ]


def _pair_masks(
    photo_paths: Sequence[Path], artery_directory: Path, vein_directory: Path
) -> dict[Path, dict[str, Path]]:
    """Return the mask arguments of `measure_photo` for each photograph that has both masks."""
    arteries = _match_masks(photo_paths, artery_directory, "--artery-masks")
    veins = _match_masks(photo_paths, vein_directory, "--vein-masks")
    if arteries.keys().isdisjoint(veins):
        raise InputError(
            f"No photograph has a mask in both {artery_directory} and {vein_directory}. Keep the "
            "masks in directories of their own, and name each like its photograph."
        )
    return {
        path: {"artery_mask": arteries[path], "vein_mask": veins[path]}
        for path in arteries.keys() & veins.keys()
    }


def _match_masks(photo_paths: Sequence[Path], root: Path, option: str) -> dict[Path, Path]:
    from ropml.cohort.image_directory import ImageDirectory

    directory = ImageDirectory(root, option)
    masks_by_photo: dict[Path, Path] = {}
    photos_by_mask: dict[str, Path] = {}
    for path in photo_paths:
        if not (names := directory.find_masks(path.absolute().as_posix(), path)):
            continue
        if len(names) > 1:
            raise InputError(f"{option}: {' and '.join(names)} both match {path}. Remove one.")
        if (first_path := photos_by_mask.setdefault(names[0], path)).resolve() != path.resolve():
            raise InputError(
                f"{option}: {names[0]} matches both {first_path} and {path}. "
                "Give the masks the same subdirectories as the photographs."
            )
        masks_by_photo[path] = Path(directory.files[names[0]])
    return masks_by_photo
