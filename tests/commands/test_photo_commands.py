"""`ropml segment` and `ropml measure` in new processes."""

import os
import subprocess
import sys

import pandas as pd
from click.testing import CliRunner

from ropml.commands import cli, photos
from ropml.images import write_png
from ropml.synthetic import draw_retina

COMMANDS_CODE = """
import sys
from ropml.commands import cli
cli(["segment", "photo.png", "--out", "segmented"], standalone_mode=False)
cli(["measure", "photo.png", "--out", "measures.csv"], standalone_mode=False)
print(*sys.modules)
"""
KERNEL_CODE = """
from ropml.jit import compile_kernel

@compile_kernel()
def add_one(value):
    return value + 1

print(add_one(1))
"""


def run_python(*arguments, directory, **variables):
    command, environment = [sys.executable, *arguments], os.environ | variables
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).split()


def test_photo_commands_import_no_training_library(tmp_path):
    write_png(tmp_path / "photo.png", draw_retina(0.5, 0.5, seed=0).photo)
    modules = run_python("-c", COMMANDS_CODE, directory=tmp_path)
    assert {"keras", "tensorflow", "sklearn", "skimage", "matplotlib"}.isdisjoint(modules)
    assert pd.read_csv(tmp_path / "segmented/segmentation.csv")["mask"].notna().all()
    assert pd.read_csv(tmp_path / "measures.csv")["major_width"].notna().all()


def test_photo_commands_give_the_same_results_in_processes(tmp_path, monkeypatch):
    photo_directory = tmp_path / "photos"
    for seed in range(2):
        write_png(photo_directory / f"{seed}.png", draw_retina(0.5, 0.5, seed).photo)
    (photo_directory / "broken.png").write_text("not an image")

    def run_commands(directory):
        for name, output_path in (("segment", directory), ("measure", directory / "measures.csv")):
            result = CliRunner().invoke(
                cli, [name, str(photo_directory), "--out", str(output_path)]
            )
            assert "broken.png" in str(result.exception)
        return [pd.read_csv(path) for path in sorted(directory.glob("*.csv"))]

    expected_tables = run_commands(tmp_path / "threads")
    monkeypatch.setattr(photos, "MAX_THREADS", 0)
    monkeypatch.setattr(photos, "PHOTOS_PER_PROCESS", 3)
    actual_tables = run_commands(tmp_path / "processes")
    for actual, expected in zip(actual_tables, expected_tables, strict=True):
        assert actual["problem"].fillna("").tolist() == ["", "", "unreadable"]
        pd.testing.assert_frame_equal(actual, expected)


def test_compile_kernel_runs_without_a_writable_cache_directory(tmp_path):
    (tmp_path / "kernel.py").write_text(KERNEL_CODE)
    (blocking_file := tmp_path / "__pycache__").touch()  # permissions would not restrict root
    variables = dict.fromkeys(("HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"), str(blocking_file))
    assert run_python("kernel.py", directory=tmp_path, **variables) == ["2"]
