"""Regenerate `fixtures/` with the released commit, from synthetic retinas.

Run `python tests/release/regenerate_fixtures.py` in a clone that has RELEASE_COMMIT. The fixtures
stand for files that users already have, so regenerate them only to add cases, never to make a
failing test pass.
"""

import compileall
import os
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

RELEASE_COMMIT = "c278342"
TESTS_DIRECTORY = Path(__file__).resolve().parent
FIXTURES_DIRECTORY = TESTS_DIRECTORY / "fixtures"
BUILD_VARIABLES = {
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "DVC_NO_ANALYTICS": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_AUTHOR_NAME": "ropml",
    "GIT_AUTHOR_EMAIL": "ropml@example.invalid",
    "GIT_COMMITTER_NAME": "ropml",
    "GIT_COMMITTER_EMAIL": "ropml@example.invalid",
}


def run_release_script(name, source_directory, output_directory):
    """Run a script of this directory with the ropml in `source_directory`."""
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("MLFLOW_", "ROPML_"))}
    search_paths = {
        "PYTHONPATH": str(source_directory),
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    subprocess.run(
        [sys.executable, TESTS_DIRECTORY / name, output_directory],
        cwd=output_directory,
        env=inherited | BUILD_VARIABLES | search_paths,
        check=True,
    )


def extract_release(directory):
    """Extract RELEASE_COMMIT's source into `directory`. Return None if git lacks that commit."""
    archive_path = directory / "source.tar"
    command = ["git", "archive", "--output", archive_path, RELEASE_COMMIT]
    if subprocess.run(command, cwd=TESTS_DIRECTORY.parents[1]).returncode:
        return None
    shutil.unpack_archive(archive_path, directory / "source", filter="data")
    compileall.compile_dir(directory / "source/ropml", quiet=1)  # as pip does
    return directory / "source"


def regenerate_fixtures():
    with TemporaryDirectory() as temporary_directory:
        source_directory = extract_release(Path(temporary_directory))
        if not source_directory:
            sys.exit(f"This clone lacks the commit {RELEASE_COMMIT}.")
        run_release_script("build_formats.py", source_directory, FIXTURES_DIRECTORY)


if __name__ == "__main__":
    regenerate_fixtures()
