"""What `ropml predict` imports before it prints a grade."""

import re
import subprocess
import sys

import pytest

from ropml.images import write_png
from ropml.synthetic import draw_retina

pytestmark = pytest.mark.xdist_group("study")
SLOW_MODULES = {"dvc", "jinja2", "keras", "matplotlib", "mlflow", "scipy.stats", "sklearn"}


def test_predict_prints_the_grade_before_it_imports_slow_modules(study, tmp_path):
    write_png(photo_path := tmp_path / "eye.png", draw_retina(0.9, 0.9, seed=0).photo)
    command = [sys.executable, "-X", "importtime", "-m", "ropml", "predict", photo_path]
    command += ["--study", study, "--out", tmp_path / "out", "--no-edits"]
    output = subprocess.check_output(
        [*command, "--allow-out-of-distribution"], stderr=subprocess.STDOUT, text=True
    )
    earlier_modules, later_modules = (
        set(re.findall(r"\| +(\S+)$", text, re.MULTILINE))
        for text in re.split(r"eye\.png: (?:normal|pre-plus|plus)", output)
    )
    assert not earlier_modules & SLOW_MODULES
    assert "sklearn" in later_modules and "keras" not in later_modules
    assert "Second opinion" in (tmp_path / "out/eye.html").read_text()
