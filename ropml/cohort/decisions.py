"""The decisions made in `ropml review`, in an SQLite database that no pipeline stage writes.

decisions   a row per decision. Undo sets `undone_at`; no row is ever deleted
exposures   the photographs for which each reviewer was shown the model's results
"""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from ropml.errors import InputError

REVIEW_DIRECTORY = Path("review")
DATABASE_PATH = REVIEW_DIRECTORY / "decisions.sqlite"
# A directory of predictions with de-identified copies, for the photographs dropped into the app.
ADDED_DIRECTORY = REVIEW_DIRECTORY / "added"
IGNORE_PATTERNS = f"\n/.gitignore\n/{DATABASE_PATH.name}*\n/{ADDED_DIRECTORY.name}/\n"
FORMAT = 1  # stored as SQLite's `user_version`
LOCK_TIMEOUT = 30.0  # seconds
SCHEMA = (
    """CREATE TABLE decisions (
        decision_id INTEGER PRIMARY KEY, id TEXT NOT NULL, original_label TEXT NOT NULL,
        label TEXT NOT NULL, note TEXT NOT NULL, reviewer TEXT NOT NULL, decided_at TEXT NOT NULL,
        is_blind INTEGER NOT NULL, saw_model INTEGER NOT NULL, undone_at TEXT
    )""",
    "CREATE INDEX decisions_by_id ON decisions (id)",
    "CREATE TABLE exposures (reviewer_key TEXT, id TEXT, PRIMARY KEY (reviewer_key, id))",
    f"PRAGMA user_version = {FORMAT}",
)


class DecisionConflictError(InputError):
    """Another tab or reviewer changed a photograph's decisions after the caller read them."""


class DecisionStore:
    """One reviewer's access to the decisions under `directory`. Safe across threads and processes.

    Args:
        directory: A study, or a directory of predictions.
        reviewer: The name stored with each new decision.
        is_blind: Whether the reviewer is shown nothing of the model. If so, only the reviewer's own
            blind decisions are visible, since any other grade or note may reveal a prediction.

    Raises:
        InputError: The database is damaged, cannot be written, or has a newer format.
    """

    def __init__(self, directory: Path, reviewer: str = "", is_blind: bool = False) -> None:
        self.path, self.reviewer, self.is_blind = directory / DATABASE_PATH, reviewer, is_blind
        self._reviewer_key = reviewer.casefold()
        self._visibility_clause = (
            "(casefold(reviewer) = :reviewer_key AND is_blind)" if is_blind else "TRUE"
        )
        self.path.parent.mkdir(mode=0o700, exist_ok=True)
        with self._open_transaction(for_writing=True) as connection:
            _exclude_from_git(self.path.parent)
            (format_version,) = connection.execute("PRAGMA user_version").fetchone()
            if format_version > FORMAT:
                raise InputError(
                    f"{self.path} is in format {format_version}, and this ropml reads formats up "
                    f"to {FORMAT}. Upgrade ropml."
                )
            for statement in () if format_version else SCHEMA:
                connection.execute(statement)

    def add_decision(
        self, image_id: str, original_label: str, label: str, note: str, previous_id: int | None
    ) -> int:
        """Store a decision durably, and return its `decision_id`.

        Args:
            image_id: The photograph.
            original_label: Its grade in the sheet, or "" if it has none.
            label: The reviewer's grade.
            note: Free text.
            previous_id: The latest decision on this photograph that the caller was shown, or None.

        Raises:
            DecisionConflictError: `previous_id` is no longer the latest.
        """
        values = {
            "id": image_id,
            "original_label": original_label,
            "label": label,
            "note": note,
            "reviewer": self.reviewer,
            "reviewer_key": self._reviewer_key,
            "is_blind": self.is_blind,
        }
        with self._open_transaction(for_writing=True) as connection:
            (latest_id,) = connection.execute(
                "SELECT max(decision_id) FROM decisions "
                f"WHERE id = :id AND undone_at IS NULL AND {self._visibility_clause}",
                values,
            ).fetchone()
            if latest_id != previous_id:
                raise DecisionConflictError(
                    "Not saved: this photograph's decisions changed in another tab. "
                    "Check them, and grade it again."
                )
            cursor = connection.execute(
                """INSERT INTO decisions
                (id, original_label, label, note, reviewer, decided_at, is_blind, saw_model)
                VALUES (:id, :original_label, :label, :note, :reviewer, :now, :is_blind,
                    NOT :is_blind OR EXISTS
                    (SELECT 1 FROM exposures WHERE reviewer_key = :reviewer_key AND id = :id))""",
                values | {"now": _format_current_time()},
            )
            assert cursor.lastrowid
            return cursor.lastrowid

    def undo_decision(self, decision_id: int) -> str:
        """Withdraw one of this reviewer's decisions, and return its image id.

        Raises:
            DecisionConflictError: It is already undone, or is not this reviewer's.
        """
        values = {"decision_id": decision_id, "reviewer_key": self._reviewer_key}
        with self._open_transaction(for_writing=True) as connection:
            rows = connection.execute(
                "UPDATE decisions SET undone_at = :now WHERE decision_id = :decision_id AND "
                "undone_at IS NULL AND casefold(reviewer) = :reviewer_key AND "
                f"{self._visibility_clause} RETURNING id",
                values | {"now": _format_current_time()},
            ).fetchall()
        if not rows:
            raise DecisionConflictError(
                f"Decision {decision_id} is already undone, or is not {self.reviewer}'s."
            )
        return rows[0][0]

    def record_exposures(self, image_ids: Iterable[str]) -> None:
        """Record that the reviewer is being shown the model's results for `image_ids`."""
        rows = [(self._reviewer_key, image_id) for image_id in image_ids]
        with self._open_transaction(for_writing=True) as connection:
            connection.executemany("INSERT OR IGNORE INTO exposures VALUES (?, ?)", rows)

    def read_exposed_ids(self) -> set[str]:
        """Return the photographs for which any reviewer was shown the model's results."""
        with self._open_transaction() as connection:
            return {image_id for (image_id,) in connection.execute("SELECT id FROM exposures")}

    def read_decisions(self, image_id: str | None = None) -> pd.DataFrame:
        """Return the visible decisions, undone ones included, oldest first.

        Args:
            image_id: Restricts them to one photograph.
        """
        id_clause = "TRUE" if image_id is None else "id = :id"
        with self._open_transaction() as connection:
            decisions = pd.read_sql(
                f"SELECT * FROM decisions WHERE {id_clause} AND {self._visibility_clause} "
                "ORDER BY decision_id",
                connection,
                params={"id": image_id, "reviewer_key": self._reviewer_key},
            )
        return decisions.astype({"is_blind": bool, "saw_model": bool})

    def read_revision(self) -> int:
        """Return a number that increases with every decision and every undo."""
        with self._open_transaction() as connection:
            query = "SELECT count(*) + count(undone_at) FROM decisions"
            return connection.execute(query).fetchone()[0]

    @contextmanager
    def _open_transaction(self, for_writing: bool = False) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self.path, LOCK_TIMEOUT)) as connection, connection:
                connection.create_function("casefold", 1, str.casefold, deterministic=True)
                connection.execute("BEGIN IMMEDIATE" if for_writing else "BEGIN")
                yield connection
        except (sqlite3.Error, pd.errors.DatabaseError) as error:
            raise InputError(f"Cannot use {self.path}: {error.__cause__ or error}.") from error


def select_current_decisions(decisions: pd.DataFrame) -> pd.DataFrame:
    """Return the latest decision on each photograph that is not undone."""
    return decisions[decisions["undone_at"].isna()].drop_duplicates("id", keep="last")


def _exclude_from_git(directory: Path) -> None:
    """Notes and names are free text. The user's own files in `directory` stay visible to git."""
    with (directory / ".gitignore").open("a+", encoding="utf-8", errors="replace") as file:
        file.seek(0)
        if IGNORE_PATTERNS not in file.read():
            file.write(IGNORE_PATTERNS)


def _format_current_time() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
