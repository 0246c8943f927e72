"""Logging a pyfunc model with its code, environment and signature."""

import shutil
from collections.abc import Mapping
from importlib.metadata import requires, version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import mlflow.pyfunc
from mlflow.entities import LoggedModelOutput, RunInfo
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
from packaging.requirements import Requirement
from packaging.version import Version

import ropml
from ropml.tracking.locations import MODEL_COLUMNS, link_duplicates, localize_artifact_location
from ropml.tracking.mlflow_store import Store
from ropml.tracking.records import ModelRecord

MODEL_NAME = "model"  # as in runs:/RUN_ID/model
PIPELINE_ONLY_REQUIREMENTS = ("dvc", "great-expectations", "grimp")


def log_model(
    store: Store, run: RunInfo, record: ModelRecord, params: dict[str, str], tags: Mapping[str, Any]
) -> str:
    """Log `record` as an output of `run`, and return the model's id.

    These are the steps of `mlflow.pyfunc.log_model`, which would use the global tracking URI, and
    upload before the location can be corrected.
    """
    client = store.client
    text_tags = {key: str(value) for key, value in tags.items()}
    model = client.create_logged_model(run.experiment_id, MODEL_NAME, run.run_id, text_tags, params)
    localize_artifact_location(
        client, store.config, MODEL_COLUMNS, model.model_id, model.artifact_location
    )
    with TemporaryDirectory() as directory:
        metadata = Model(MODEL_NAME, run.run_id, model_id=model.model_id)
        client.log_model_artifacts(model.model_id, _save_model(Path(directory), record, metadata))
    link_duplicates(store.config.artifact_directory / "models" / model.model_id)
    client.log_outputs(run.run_id, [LoggedModelOutput(model.model_id, step=0)])
    client.finalize_logged_model(model.model_id, "READY")
    return model.model_id


def get_pinned_requirements() -> list[str]:
    """Return ropml's dependencies at their installed versions.

    ropml itself is never listed: on a package index, that name could be anyone's package.
    """
    return [
        f"{requirement.name}=={Version(version(requirement.name)).public}"
        for requirement in map(Requirement, requires("ropml") or [])
        if requirement.name not in PIPELINE_ONLY_REQUIREMENTS
        and (requirement.marker is None or requirement.marker.evaluate({"extra": ""}))
    ]


def _save_model(directory: Path, record: ModelRecord, metadata: Model) -> str:
    """Save the model in a new subdirectory of `directory`, and return that subdirectory."""
    code_directory, model_directory = directory / "ropml", str(directory / MODEL_NAME)
    # `data_directory` has the segmenter that the model uses, so the bundled one is left out.
    ignored = shutil.ignore_patterns("__pycache__", "*.keras")
    shutil.copytree(Path(ropml.__file__).parent, code_directory, ignore=ignored)
    outputs = Schema([ColSpec(data_type, name) for name, data_type in record.output_types.items()])
    flags = [ParamSpec(name, "boolean", default=False) for name in record.flag_names]
    mlflow.pyfunc.save_model(
        model_directory,
        loader_module=record.loader_module,
        data_path=str(record.data_directory),
        code_paths=[str(code_directory)],
        mlflow_model=metadata,
        # MLflow enforces an input schema before `predict`, and none admits both paths and arrays.
        signature=ModelSignature(outputs=outputs, params=ParamSchema(flags) if flags else None),  # type: ignore[arg-type]
        input_example=record.input_example,
        pip_requirements=get_pinned_requirements(),
        metadata={"ropml": ropml.__version__},
    )
    return model_directory
