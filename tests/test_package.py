import subprocess
import sys
from pathlib import Path

import pytest

import ropml
from ropml.study.settings import read_yaml

PUBLIC_NAMES = [
    "InputError",
    "MonotonicClassifier",
    "attribute",
    "attribute_by_intervention",
    "edit_vessels",
    "inception_v1",
    "load_study",
    "measure_photo",
    "segment",
    "vessel_features",
]


def test_package_exports_the_public_names():
    assert sorted(ropml.__all__) == PUBLIC_NAMES
    assert set(PUBLIC_NAMES) <= set(dir(ropml))
    assert [getattr(ropml, name).__name__ for name in PUBLIC_NAMES] == PUBLIC_NAMES
    assert not hasattr(ropml, "no_such_name")


@pytest.mark.parametrize(
    ("arguments", "expected_output"),
    [
        (["-c", "from ropml import InputError; print(InputError)"], "InputError"),
        (["-m", "ropml", "--help"], "predict"),
    ],
)
def test_package_imports_no_heavy_library(arguments, expected_output):
    command = [sys.executable, "-X", "importtime", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert expected_output in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "pandas", "keras", "mlflow"))


def test_citation_names_this_version():
    citation = read_yaml(Path(__file__).parents[1] / "CITATION.cff")
    assert (citation["title"], citation["version"]) == ("ropml", ropml.__version__)
