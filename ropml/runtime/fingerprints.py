"""Content hashes of values, files and the installed code."""

import hashlib
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ropml
from ropml.files import compute_checksum

PACKAGE_DIRECTORY = Path(ropml.__file__).parent

# The libraries whose upgrade can change numerical results.
NUMERICAL_LIBRARIES = (
    "keras",
    "numba",
    "numpy",
    "onnxruntime",
    "opencv-python-headless",
    "optuna",
    "scikit-image",
    "scikit-learn",
    "scipy",
    "tensorflow",
)


def compute_fingerprint(*parts: Any) -> str:
    """Hash `parts` to 16 hexadecimal digits: a `Path` by its content, any other value by `repr`.

    Released studies store these hashes, so the algorithm must not change.
    """
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Path):
            files = sorted(part.rglob("*")) if part.is_dir() else [part]
            part = [
                compute_checksum(file)
                for file in files
                if file.is_file() and "__pycache__" not in file.parts
            ]
        digest.update(repr(part).encode())
    return digest.hexdigest()[:16]


def get_installed_version() -> str:
    """Return the text of ropml.version. It hashes the code, which can differ within a version."""
    return "\n".join(
        [
            f"ropml {ropml.__version__} {compute_fingerprint(PACKAGE_DIRECTORY)}",
            *list_library_versions(),
            "",
        ]
    )


@cache
def list_library_versions() -> list[str]:
    return [f"{name} {version(name)}" for name in NUMERICAL_LIBRARIES]
