import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from ropml import InputError
from ropml.cohort.decisions import DecisionConflictError, DecisionStore, select_current_decisions


def read_current_labels(store):
    return select_current_decisions(store.read_decisions()).set_index("id").label.to_dict()


def test_undo_restores_previous_decision_and_keeps_history(tmp_path):
    store = DecisionStore(tmp_path, "Ana")
    first_id = store.add_decision("007", "normal", "plus", "=1+1", None)
    second_id = store.add_decision("007", "normal", "pre-plus", "", first_id)
    assert store.undo_decision(second_id) == "007"
    assert read_current_labels(DecisionStore(tmp_path)) == {"007": "plus"}
    assert store.read_decisions().note.tolist() == ["=1+1", ""]
    for reviewer, decision_id in (("Ana", second_id), ("Ben", first_id)):
        with pytest.raises(DecisionConflictError):
            DecisionStore(tmp_path, reviewer).undo_decision(decision_id)


def test_concurrent_decisions_on_one_photograph_store_exactly_one(tmp_path):
    def add_decisions(index):
        store = DecisionStore(tmp_path, f"reviewer {index}")
        store.add_decision(f"own {index}", "normal", "plus", "", None)
        try:
            return store.add_decision("shared", "normal", "plus", "", None)
        except DecisionConflictError:
            return None

    with ThreadPoolExecutor(6) as executor:
        assert sum(map(bool, executor.map(add_decisions, range(6)))) == 1
    assert len(DecisionStore(tmp_path).read_decisions()) == 7


def test_blind_decision_after_exposure_counts_as_seeing_model(tmp_path):
    DecisionStore(tmp_path, "ÅSA").record_exposures(["seen"])
    DecisionStore(tmp_path, "Ben").record_exposures(["unseen"])
    store = DecisionStore(tmp_path, "Åsa", is_blind=True)
    for image_id in ("seen", "unseen"):
        store.add_decision(image_id, "normal", "plus", "", None)
    assert store.read_decisions().saw_model.tolist() == [True, False]


def test_blind_store_hides_unblinded_and_other_reviewers_decisions(tmp_path):
    DecisionStore(tmp_path, "Ana").add_decision("a", "normal", "plus", "as predicted", None)
    DecisionStore(tmp_path, "Ben", is_blind=True).add_decision("a", "normal", "plus", "", None)
    store = DecisionStore(tmp_path, "Ana", is_blind=True)
    assert store.read_decisions().empty
    store.add_decision("a", "normal", "pre-plus", "", None)
    assert read_current_labels(store) == {"a": "pre-plus"}


def test_newer_or_damaged_database_is_rejected(tmp_path):
    path = DecisionStore(tmp_path).path
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        DecisionStore(tmp_path)
    path.write_bytes(b"damaged" * 100)
    with pytest.raises(InputError, match="not a database"):
        DecisionStore(tmp_path)
    assert path.read_bytes() == b"damaged" * 100
