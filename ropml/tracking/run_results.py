"""Reading a logged study's settings and tables back from MLflow."""

import os
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pandas as pd

from ropml.errors import InputError
from ropml.files import read_csv
from ropml.runtime.databases import report_store_errors
from ropml.tracking.study_runs import DATABASE, URI_VARIABLE, open_store, resolve_store

TABLE_DIRECTORY = "tables"  # the report's, which every version logs among the artifacts


class RunResults(NamedTuple):
    """A run's parameters and tags, and its report's tables with every cell as text."""

    params: dict[str, str]
    tags: dict[str, str]
    tables: dict[str, pd.DataFrame]


def read_run(study: Path, run_id: str, table_names: Iterable[str]) -> RunResults:
    """Read run `run_id` from the store of `study`, with those of `table_names` that it has."""
    if not resolve_store(study).is_shared and not any(study.glob(DATABASE)):
        raise InputError(
            f"{run_id} looks like an MLflow run id, but {study} has no {DATABASE}. Name its study "
            f"with --study, or set {URI_VARIABLE}."
        )
    os.environ["MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR"] = "false"
    with open_store(study) as store, TemporaryDirectory() as temporary_directory:
        from mlflow.exceptions import MlflowException

        template = f"The MLflow run {run_id} cannot be read: {{}}"
        with report_store_errors(store.config.uri, template, MlflowException):
            client = store.client
            data = client.get_run(run_id).data
            stored_paths = {file.path for file in client.list_artifacts(run_id, TABLE_DIRECTORY)}
            tables = {
                name: read_csv(Path(client.download_artifacts(run_id, path, temporary_directory)))
                for name in table_names
                if (path := f"{TABLE_DIRECTORY}/{name}.csv") in stored_paths
            }
    return RunResults(data.params, data.tags, tables)
