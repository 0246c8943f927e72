from types import SimpleNamespace

from ropml.images import write_png
from ropml.synthetic import draw_retina
from ropml.views.case_page import CaseView


def test_encode_neighbour_omits_a_corrupt_photograph_until_it_is_restored(tmp_path):
    (path := tmp_path / "neighbour.png").write_bytes(b"")
    opinion = SimpleNamespace(neighbour_paths={"id": path})
    view = CaseView(SimpleNamespace(second_opinion=opinion), "eye")
    assert view.encode_neighbour("id") is None
    write_png(path, draw_retina(0.5, 0.5, seed=0).photo)
    assert view.encode_neighbour("id").startswith("data:image/jpeg;base64,")
