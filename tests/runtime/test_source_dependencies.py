import ast
import sys
from pathlib import Path

import pytest

import ropml
from ropml.runtime.fingerprints import PACKAGE_DIRECTORY
from ropml.runtime.source_dependencies import find_source_dependencies

TOY_FILES = {
    "__init__.py": "",
    "helper.py": "",
    "unused.py": "",
    "method/__init__.py": "from . import core",
    "method/core.py": "",
    "method/unused.py": "",
    "method/weights.onnx": "",
    "method/templates/page.html": "",
    "method/.hidden": "",
    "method/deleted_package/__pycache__/old.pyc": "",
    "method/adapters/__init__.py": "",
    "method/adapters/first.py": "from ...helper import function",
    "method/adapters/second.py": "",
}
METHOD_FILES = {
    "method/__init__.py",
    "method/core.py",
    "method/templates/page.html",
    "method/weights.onnx",
}
FIRST_ADAPTER_FILES = {
    *METHOD_FILES,
    "method/adapters/__init__.py",
    "method/adapters/first.py",
    "helper.py",
}


def list_dependency_files(module_name, package_directory=PACKAGE_DIRECTORY):
    """Return the dependencies' paths relative to the package, with directories expanded."""
    return {
        file.relative_to(package_directory).as_posix()
        for path in find_source_dependencies(module_name)
        for file in (path, *path.rglob("*"))
        if file.is_file()
    }


@pytest.mark.parametrize(
    ("source", "expected_files"),
    [
        ("import os", set()),
        ("from . import helper", {"helper.py"}),
        ("def run():\n    from TOY.helper import function", {"helper.py"}),
        ("if TYPE_CHECKING:\n    import TOY.unused", set()),
        ("if TYPE_CHECKING:\n    import TOY.unused\nelse:\n    import TOY.helper", {"helper.py"}),
        ("if not TYPE_CHECKING:\n    import TOY.helper", {"helper.py"}),
        ("import TOY.method", METHOD_FILES),
        ("import TOY.method.adapters.first", FIRST_ADAPTER_FILES),
        ("import_module('TOY.helper')", {"helper.py"}),
        ("ENTRY_POINT = 'TOY.helper:function'", {"helper.py"}),
        (
            "import_module(f'TOY.method.adapters.{options.name}')",
            {*FIRST_ADAPTER_FILES, "method/adapters/second.py"},
        ),
        ("TAG = 'TOY.no_such_module'  # see `TOY.unused`", set()),
    ],
)
def test_find_source_dependencies_lists_what_can_run(source, expected_files, tmp_path, monkeypatch):
    package_name = f"toy_{abs(hash(source))}"  # the graph is memoized by package name
    package_directory = tmp_path / package_name
    for name, text in (TOY_FILES | {"stage.py": source.replace("TOY", package_name)}).items():
        (package_directory / name).parent.mkdir(parents=True, exist_ok=True)
        (package_directory / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    paths_before = sorted(tmp_path.rglob("*"))
    files = list_dependency_files(f"{package_name}.stage", package_directory)
    assert files == {"__init__.py", "stage.py", *expected_files}
    assert sorted(tmp_path.rglob("*")) == paths_before  # no cache was written
    assert package_name not in sys.modules


@pytest.mark.parametrize(
    ("stage_name", "expected_file"),
    [
        ("segmenter.train", "stages/segmenter/__init__.py"),
        ("measure", "runtime/processor.py"),  # ropml/__init__.py selects oneDNN's kernels with it
        ("train", "classifier/backbones/__init__.py"),
        ("track", "stages/pyfunc.py"),  # named only in a string
        ("segment", "segmentation/segmenter-v2.keras"),
        ("segment", "deidentification/text_detector.onnx"),
        ("report", "views/templates/document.html"),
    ],
)
def test_find_source_dependencies_includes_indirect_files(stage_name, expected_file):
    assert expected_file in list_dependency_files(f"ropml.stages.{stage_name}")


def test_find_source_dependencies_ignores_the_lazy_exports():
    packages = {Path(name).parts[0] for name in list_dependency_files("ropml.stages.cohort")}
    assert not packages & {"attribution", "classifier", "measures", "monotonic", "segmentation"}


def test_package_never_uses_its_own_lazy_exports():
    """The import graph would show only `ropml`, so a stage could keep stale results."""
    lazy_names = set(ropml.__all__) - {"InputError"}
    for path in PACKAGE_DIRECTORY.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module == "ropml":
                assert not lazy_names & {alias.name for alias in node.names}, path
            if isinstance(node, ast.Attribute) and node.attr in lazy_names:
                assert ast.unparse(node.value) != "ropml", path
