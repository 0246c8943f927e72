"""What is logged, and where, as plain data. Importing this module does not import MLflow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

# A sequence is logged as a curve. None and non-finite values are skipped.
Metrics = Mapping[str, float | Sequence[float] | None]


@dataclass(frozen=True)
class StoreConfig:
    """A tracking store, as one working copy of a study uses it.

    Attributes:
        uri: The tracking URI. It may contain a password.
        is_shared: False if the store is a SQLite file in the study.
        artifact_directory: Where this working copy writes artifacts, unless a server stores them.
        working_copy_id: Identifies the host and the directory.
    """

    uri: str = field(repr=False)
    is_shared: bool
    artifact_directory: Path
    working_copy_id: str

    @property
    def is_database(self) -> bool:
        """Whether `uri` is a database, as opposed to a tracking server."""
        return self.uri.startswith(("sqlite", "postgresql", "mysql", "mssql"))


@dataclass(frozen=True)
class ExperimentRef:
    """An experiment's stable `key`, which survives renaming, and its `name` on creation."""

    key: str
    name: str


@dataclass(frozen=True)
class TrialRecord:
    """A trial of a hyperparameter search, logged as a nested run."""

    number: int
    is_best: bool
    params: Mapping[str, Any]
    metrics: Metrics
    tags: Mapping[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"trial {self.number} (best)" if self.is_best else f"trial {self.number}"


@dataclass(frozen=True)
class ModelRecord:
    """A pyfunc model.

    Attributes:
        loader_module: The module whose `_load_pyfunc` receives a copy of `data_directory`.
        output_types: The MLflow data type of each output column.
        flag_names: The boolean `params` of its `predict`, which are false by default.
    """

    loader_module: str
    data_directory: Path
    input_example: "pd.DataFrame"
    output_types: Mapping[str, str]
    flag_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class RunRecord:
    """A complete run.

    Attributes:
        params: Nested mappings are flattened with dots.
        tables: Each is logged as the MLflow table `NAME.json`.
        start_time: Seconds since the epoch, or None if the run's duration is unknown.
    """

    params: Mapping[str, Any]
    metrics: Metrics
    artifacts: Sequence[Path]
    tags: Mapping[str, Any]
    trials: Sequence[TrialRecord] = ()
    tables: Mapping[str, "pd.DataFrame"] = field(default_factory=dict)
    model: ModelRecord | None = None
    failed: bool = False
    name: str | None = None
    start_time: float | None = None
