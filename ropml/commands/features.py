"""`ropml features`: the 143 vessel features of each mask."""

from collections.abc import Sequence
from pathlib import Path

import click

from ropml.commands.outputs.publishing import check_output_file, publish_file
from ropml.commands.paths import FILE_OR_DIRECTORY, NEW_FILE

BATCH_SIZE = 20  # masks measured and written at a time, to bound memory use
MASKS_PER_PROCESS = 40  # starting a process costs about as much as measuring this many
TABLE_SIGNATURE = rb"image,problem,[\w,]*,cti_mean,"


@click.command()
@click.argument("input_paths", metavar="MASK...", nargs=-1, required=True, type=FILE_OR_DIRECTORY)
@click.option("--out", "output_path", required=True, type=NEW_FILE, help="The CSV file to write.")
def command(input_paths: tuple[Path, ...], output_path: Path) -> None:
    """Measure vessel masks, or directories of them, at their resolution: one row per mask.

    An unmeasurable mask gets a reason in the `problem` column and no features. A mask does not
    show the optic disc, so the entire mask is measured and the `ddc` columns stay empty.
    """
    from joblib import Parallel, delayed
    from tqdm import tqdm

    from ropml.batching import split_into_batches
    from ropml.cohort.image_paths import list_image_paths
    from ropml.errors import InputError
    from ropml.parallel import choose_process_count

    if output_path.suffix.lower() != ".csv":
        raise InputError(f"--out must end in .csv; received {output_path}.")
    check_output_file(output_path, "--out", TABLE_SIGNATURE, is_private=True)
    mask_paths = list_image_paths(input_paths)
    argument_paths = set(input_paths)
    nested_paths = [path for path in mask_paths if argument_paths.isdisjoint((path, path.parent))]
    if nested_paths:
        # For example, the overlays that `ropml segment` writes could be mistaken for masks.
        raise InputError(
            f"{nested_paths[0]} is in a subdirectory of a MASK argument. "
            "Pass each directory of masks separately."
        )
    jobs = map(delayed(_measure_batch), split_into_batches(mask_paths, BATCH_SIZE))
    process_count = choose_process_count(len(mask_paths), MASKS_PER_PROCESS)
    parallel = Parallel(process_count, return_as="generator")
    problem_count = 0
    with (
        publish_file(output_path, is_private=True) as temporary_path,
        temporary_path.open("wb") as file,
        tqdm(total=len(mask_paths), unit="mask", disable=None, leave=False) as progress,
    ):
        for text, is_measured in parallel(jobs):
            rows = text.partition("\n")[2] if file.tell() else text  # a single header row
            file.write(rows.encode(errors="backslashreplace"))
            problem_count += is_measured.count(False)
            progress.update(len(is_measured))
    measured_count = len(mask_paths) - problem_count
    click.echo(f"Measured {measured_count} of {len(mask_paths)} masks, in pixels: {output_path}")
    if problem_count:
        click.echo("The `problem` column says why the others have no numbers.")


def _measure_batch(mask_paths: Sequence[Path]) -> tuple[str, list[bool]]:
    """Return the masks' rows as CSV, and whether each mask was measurable."""
    import pandas as pd

    from ropml.files import format_csv
    from ropml.measures import CATALOGUE, Unmeasurable, vessel_features

    rows = []
    for mask_path in mask_paths:
        try:
            rows.append({"image": str(mask_path), **vessel_features(mask_path).to_dict()})
        except Unmeasurable as error:
            rows.append({"image": str(mask_path), "problem": str(error)})
    table = pd.DataFrame(rows, columns=["image", "problem", *CATALOGUE])
    return format_csv(table), ["problem" not in row for row in rows]
