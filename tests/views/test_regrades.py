from types import SimpleNamespace

import pandas as pd
import pytest

from ropml.cohort import read_imported, write_imported
from ropml.cohort.decisions import DecisionStore
from ropml.cohort.regrades import import_decisions
from ropml.views.document import write_document
from ropml.views.report.regrades import build_regrades_section


@pytest.mark.parametrize(
    ("unblinded_ids", "expected"),
    [("ac", "1 of the 2 test labels was changed"), ("c", "0 of the 2 test labels were changed")],
)
def test_section_counts_test_labels_changed_after_seeing_model(tmp_path, unblinded_ids, expected):
    def build_section():
        tables = {"predictions": pd.DataFrame({"id": ["a", "b"]})}
        cohort = read_imported(tmp_path)
        inputs = SimpleNamespace(cohort=cohort, tables=tables, evaluation_term="test")
        return build_regrades_section(inputs)

    grades = pd.DataFrame({"id": list("abc"), "patient": list("xyz"), "label": "normal"})
    cohort = write_imported(tmp_path, grades, ["normal", "plus"], ordered=True)
    assert build_section() is None
    for image_id in "abc":
        store = DecisionStore(tmp_path, "Ana", is_blind=image_id not in unblinded_ids)
        store.add_decision(image_id, "normal", "plus", "", None)
    import_decisions(cohort, DecisionStore(tmp_path).read_decisions())
    section = build_section()
    assert bool(section.alerts) == ("a" in unblinded_ids)
    write_document(tmp_path / "report", "Report", [section])
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert expected in page
    assert "3 in all, and 2 among the test photographs" in page
