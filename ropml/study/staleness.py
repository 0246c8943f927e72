"""Checking that a study's model is from its current data and settings, without running DVC.

dvc.lock records each stage's input and output hashes. The model is current if they agree with each
other, with the .dvc files and with params.yaml, so no photograph has to be read.
"""

import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ropml.errors import InputError
from ropml.study import paths
from ropml.study.paths import PARAMS
from ropml.study.settings import read_params, read_yaml


def find_stale_reason(study: Path, output_paths: Sequence[Path] = paths.MODEL) -> str | None:
    """Return the first change upstream of `output_paths`, or None.

    A model directory that was copied alone has none.
    """
    if not all((study / name).exists() for name in ("dvc.lock", PARAMS)):
        return None
    try:
        params = read_params(study / PARAMS)
        stages = read_yaml(study / "dvc.lock", is_generated=True)["stages"]
        return next(_list_differences(study, stages, params, output_paths), None)
    except InputError as error:
        return str(error).rstrip(".")
    except (KeyError, TypeError, AttributeError):
        return "dvc.lock or a .dvc file is incomplete"


def _list_differences(
    study: Path, stages: dict[str, Any], params: dict[str, Any], output_paths: Sequence[Path]
) -> Iterator[str]:
    outputs = {
        output["path"]: (name, output["md5"])
        for name, stage in stages.items()
        for output in stage.get("outs", [])
    }
    checked_paths = [path.as_posix() for path in output_paths]
    stage_names = list(dict.fromkeys(outputs[path][0] for path in checked_paths if path in outputs))
    for name in stage_names:  # grows as upstream stages are found
        for dependency in stages[name].get("deps", []):
            path = dependency["path"]
            producer, current_hash = outputs.get(path) or (None, _read_dvc_hash(study / path))
            if current_hash not in (None, dependency["md5"]):
                yield f"{path} changed after the stage {name} last ran"
            if producer and producer not in stage_names:
                stage_names.append(producer)
        for key, recorded_value in stages[name].get("params", {}).get(PARAMS.name, {}).items():
            if _get_param(params, key) != recorded_value:
                yield f"`{key}` in {PARAMS} changed after the stage {name} last ran"
    for path in checked_paths:  # `git pull` and `git checkout` replace dvc.lock, but not the model
        if path in outputs and (study / path).is_file():
            digest = hashlib.md5((study / path).read_bytes(), usedforsecurity=False)
            if digest.hexdigest() != outputs[path][1]:
                yield f"{path} is not the file that dvc.lock records"


def _read_dvc_hash(path: Path) -> str | None:
    dvc_file = path.with_name(f"{path.name}.dvc")
    return read_yaml(dvc_file)["outs"][0]["md5"] if dvc_file.exists() else None


def _get_param(params: Any, dotted_key: str) -> Any:
    for key in dotted_key.split("."):
        params = params.get(key) if isinstance(params, dict) else None
    return params
