"""Keeping results that name patients out of a study's git repository and DVC outputs."""

import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

from ropml.errors import InputError

STAGE_MODULE = "ropml.stages"


def check_not_pipeline_path(output_path: Path) -> None:
    """Reject a path that a stage reads or writes: DVC would push it or delete it."""
    output_path = output_path.resolve()
    for study_root, pipeline_paths in _find_studies(output_path).items():
        for pipeline_path in pipeline_paths:
            if output_path.is_relative_to((study_root / pipeline_path).resolve()):
                raise InputError(
                    f"{output_path} is in the study's {pipeline_path}, which `ropml run` "
                    "replaces or versions. Choose another output path."
                )


def check_untracked(output_path: Path) -> None:
    """Reject a file in a study's git index, for which ignore rules have no effect."""
    output_path = output_path.resolve()
    for study_root in _find_studies(output_path):
        if _run_git(study_root, "--literal-pathspecs", "ls-files", "--", str(output_path)):
            raise InputError(
                f"git tracks {output_path}, so it would commit the file names and patient ids "
                "written there. Untrack it with `git rm --cached`, or choose another --out."
            )


def create_ignored_directory(directory: Path) -> None:
    """Create `directory`, if it is absent, with a .gitignore that excludes all of its content."""
    if not directory.exists():
        directory.mkdir(parents=True)
        (directory / ".gitignore").write_text("*\n", encoding="utf-8")


def exclude_from_git(output_directory: Path, names: Iterable[str]) -> None:
    """Make a study's git ignore these paths, which are relative to `output_directory`.

    The patterns go to .git/info/exclude. A .gitignore would be committed, names included.
    """
    output_directory = output_directory.resolve()
    study_root = next(iter(_find_studies(output_directory)), None)
    if not (study_root and (output := _run_git(study_root, "rev-parse", "--show-toplevel"))):
        return
    work_tree = Path(output.removesuffix("\n"))
    resolved_paths = ((output_directory / name).resolve() for name in names)
    paths = {
        path.relative_to(work_tree).as_posix()
        for path in resolved_paths
        if path.is_relative_to(work_tree)
    }
    # The leading ./ keeps git from reading a colon as pathspec syntax.
    query = "".join(f"./{path}\0" for path in paths)
    ignored = _run_git(work_tree, "check-ignore", "--no-index", "--stdin", "-z", stdin=query)
    if not (paths := paths - {path.removeprefix("./") for path in ignored.split("\0")}):
        return
    git_path = _run_git(work_tree, "rev-parse", "--git-path", "info/exclude")
    exclude_path = work_tree / git_path.removesuffix("\n")
    exclude_path.parent.mkdir(exist_ok=True)
    with exclude_path.open("ab") as file:
        file.write(
            os.fsencode("".join(f"\n/{_escape_pattern(path)}" for path in sorted(paths)) + "\n")
        )


def _escape_pattern(path: str) -> str:
    """Return a gitignore pattern for `path`. That syntax has no escape for a line break."""
    return re.sub(r"[\r\n]", "?", re.sub(r"([\\*?\[ ])", r"\\\1", path))


def _find_studies(path: Path) -> dict[Path, list[str]]:
    """Map each study that contains `path`, innermost first, to its stages' inputs and outputs."""
    pipelines = {
        directory: _read_pipeline_paths(directory / "dvc.yaml")
        for directory in (path, *path.parents)
        if (directory / ".dvc").is_dir() and (directory / "dvc.yaml").is_file()
    }
    return {directory: paths for directory, paths in pipelines.items() if paths}


def _read_pipeline_paths(pipeline_path: Path) -> list[str]:
    from ropml.study.settings import read_params  # imports pydantic, which only a study needs

    entries = [
        entry
        for stage in read_params(pipeline_path).get("stages", {}).values()
        if STAGE_MODULE in str(stage.get("cmd"))  # a user's own stage may call ropml's commands
        for kind in ("deps", "outs", "metrics", "plots")
        for entry in stage.get(kind, ())
    ]
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def _run_git(directory: Path, *arguments: str, stdin: str = "") -> str:
    """Return git's output, which is empty for no match and outside a repository."""
    process = subprocess.run(
        ["git", *arguments], cwd=directory, input=os.fsencode(stdin), capture_output=True
    )
    return os.fsdecode(process.stdout)
