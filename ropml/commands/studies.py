"""Creating and locating a study, and importing its cohort."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import click
from dvc.utils.fs import remove

from ropml.classifier.backbones.inception_weights import read_onnx
from ropml.cohort import CohortSource, ImportedCohort, SplitSettings, import_cohort, split_cohort
from ropml.cohort.splits import MIN_TEST_PATIENTS, EvaluationProtocol, select_default_protocol
from ropml.commands.dvc_repository import add_to_dvc
from ropml.commands.projects import PIPELINE_NAMES, STUDY, load_project
from ropml.commands.source_record import write_source_record
from ropml.commands.subprocesses import build_module_command, commit_all, run_command
from ropml.commands.upgrade import SKELETON, write_pipeline
from ropml.errors import InputError
from ropml.files import compute_checksum
from ropml.stages.params import DEMO_SETTINGS, render_params_yaml
from ropml.stages.segment import SegmentSettings
from ropml.study import paths
from ropml.study.evaluate_settings import ClassifierEvaluateSettings
from ropml.study.identity import write_study_id
from ropml.study.paths import PARAMS, PRIVATE
from ropml.study.settings import read_params, read_section
from ropml.study.version import is_upgraded
from ropml.synthetic import SyntheticSettings

STUDY_ONLY_DIRECTORIES = (".github", "weights")
NAMED_WEIGHTS = ("auto", "imagenet", "random")


@contextmanager
def create_project(directory: Path, pipeline: str) -> Iterator[None]:
    """Create a git and DVC repository in `directory`. On any exception, delete what was created.

    The caller adds the data and params.yaml in the `with` block.
    """
    if directory.exists() and any(directory.iterdir()):
        raise InputError(f"{directory} is not empty. Choose a new directory for the study.")
    if not shutil.which("git"):
        raise InputError("A study is a git repository, but git is not installed. Install it.")
    directory_existed = directory.exists()
    directory.mkdir(parents=True, exist_ok=True)
    try:
        run_command(["git", "init", "--quiet"], directory)
        _copy_skeleton(directory, pipeline)
        yield
        write_pipeline(directory, load_project(pipeline))
        write_study_id(directory)
        commit_all(directory, "Start the study")
    except BaseException:
        for created_path in directory.iterdir():
            remove(created_path)  # also git's read-only files, which Windows would not delete
        if not directory_existed:
            directory.rmdir()
        raise


def _copy_skeleton(directory: Path, pipeline: str) -> None:
    for template_path in (path for path in SKELETON.rglob("*") if path.is_file()):
        # Stored as dot_NAME, so that they have no effect on ropml's own repository and wheel.
        relative_path = Path(template_path.relative_to(SKELETON).as_posix().replace("dot_", "."))
        if pipeline == STUDY or relative_path.parts[0] not in STUDY_ONLY_DIRECTORIES:
            (directory / relative_path).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(template_path, directory / relative_path)


def create_study(
    directory: Path,
    source: CohortSource | None,
    weights: str,
    profile: str,
    protocol: EvaluationProtocol | None = None,
) -> None:
    """Create a study of `source`, or the demo. Without `protocol`, the cohort's size selects it."""
    with create_project(directory, STUDY):
        _write_study_inputs(directory, source, weights, profile, protocol)


def _write_study_inputs(
    directory: Path,
    source: CohortSource | None,
    weights: str,
    profile: str,
    protocol: EvaluationProtocol | None,
) -> None:
    if weights not in NAMED_WEIGHTS:
        read_onnx(Path(weights))
        weights_path = paths.WEIGHTS / "inception-v1.onnx"  # needs no quoting in YAML or a shell
        shutil.copyfile(weights, directory / weights_path)
        add_to_dvc(directory, weights_path)
        weights = weights_path.as_posix()

    def write_params(cross_validated_count: int | None = None, photo_count: int = 0) -> None:
        is_demo = source is None
        text = render_params_yaml(profile, is_demo, weights, cross_validated_count, photo_count)
        (directory / PARAMS).write_text(text, encoding="utf-8")

    write_params()
    imported = _import_and_version(directory, source) if source else None
    if imported and not protocol:
        settings = read_section("cohort", SplitSettings, directory / PARAMS)
        if (protocol := select_default_protocol(imported.grades, settings)) == "cross_validation":
            click.echo(
                f"A test set would have under {MIN_TEST_PATIENTS} infants of a class, so every "
                "infant is evaluated by cross-validation (evaluate.protocol in params.yaml)."
            )
    demo_count = SyntheticSettings.model_validate(DEMO_SETTINGS).infants
    patient_count = imported.grades["patient"].nunique() if imported else demo_count
    write_params(
        patient_count if protocol == "cross_validation" else None,
        len(imported.grades) if imported else 0,
    )
    if imported:
        _warn_if_unsplittable(directory, imported)


def find_study(start_directory: Path) -> Path:
    """Return the root of the retinal study that contains `start_directory`."""
    if (pipeline := read_pipeline_name(directory := find_project(start_directory))) != STUDY:
        raise InputError(
            f"{directory} runs the {pipeline} pipeline. This command needs a retinal study."
        )
    return directory


def read_pipeline_name(directory: Path) -> str:
    if (name := read_params(directory / PARAMS).get("pipeline", STUDY)) not in PIPELINE_NAMES:
        raise InputError(
            f"{directory / PARAMS}: pipeline is {name!r}, not {' or '.join(PIPELINE_NAMES)}."
        )
    return name


def find_project(start_directory: Path) -> Path:
    start_directory = start_directory.resolve()
    for directory in (start_directory, *start_directory.parents):
        if (directory / ".dvc").is_dir() and (directory / PARAMS).is_file():
            return directory
    raise InputError(
        f"{start_directory} is not in a study. Change to one, or create one with `ropml init`."
    )


def check_study_is_current(study: Path) -> None:
    """Raise `InputError` if the results were computed with other settings, data or code."""
    if is_upgraded(study):
        raise InputError("ropml or its libraries have changed. Run `ropml run` first.")
    status = json.loads(
        run_command(build_module_command("dvc", "status", "--json", "dvc.yaml"), study)
    )
    if stale_stages := [stage for stage in status if stage not in ("report", "track")]:
        raise InputError(
            f"The study is out of date from {stale_stages[0]} on. Run `ropml run` first."
        )


def is_synthetic(study: Path) -> bool:
    return not (study / paths.SOURCE).with_suffix(".dvc").exists()


def import_source(study: Path, source: CohortSource) -> None:
    """Import and version the cohort. In an existing study, the caller holds `lock_study`."""
    _warn_if_unsplittable(study, _import_and_version(study, source))


def _import_and_version(study: Path, source: CohortSource) -> ImportedCohort:
    sheet_checksum = compute_checksum(source.labels) if source.labels else None
    segment = read_section("segment", SegmentSettings, study / PARAMS)
    imported = import_cohort(
        source, study / paths.SOURCE, study / PRIVATE, segment.mirror_equivariant, study
    )
    add_to_dvc(study, paths.SOURCE)
    write_source_record(study, source, sheet_checksum)
    grades = imported.grades
    click.echo(f"Imported {len(grades)} photographs of {grades['patient'].nunique()} patients.")
    if imported.semi_synthetic:
        click.echo("The study is semi-synthetic: `ropml synthesize` edited its photographs.")
    originals_path = study / PRIVATE / "originals.csv"
    if imported.inpainted_count:
        click.echo(f"Photographs with text removed from the retina: {imported.inpainted_count}")
    if imported.near_duplicate_count:
        click.echo(
            f"Near-duplicates: {imported.near_duplicate_count}. Infants that share one count as "
            f"one (see `detail` in {originals_path})."
        )
    for reason, count in imported.left_out.items():
        click.echo(f"Left out, {reason}: {count} (named in {originals_path})")
    return imported


def _warn_if_unsplittable(study: Path, imported: ImportedCohort) -> None:
    try:
        protocol = read_section("evaluate", ClassifierEvaluateSettings, study / PARAMS).protocol
        split_cohort(imported, read_section("cohort", SplitSettings, study / PARAMS), protocol)
    except InputError as error:  # fixable in params.yaml, so the study is kept
        click.echo(f"Before `ropml run`: {error}", err=True)
