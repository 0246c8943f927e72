import shutil
from dataclasses import replace

import pytest

from ropml.attribution import ConceptVectors
from ropml.commands import predict
from ropml.errors import InputError
from ropml.images import write_png
from ropml.images.mirroring import mirror_image
from ropml.inference.predictor import Predictor
from ropml.parallel import run_tasks_concurrently
from ropml.study import paths
from ropml.synthetic import draw_retina


@pytest.mark.xdist_group("study")
def test_predict_case_gives_a_mirrored_photo_the_same_probabilities(study):
    predictor, photo = Predictor(study, uses_masks=False), draw_retina(0.5, 0.5, 7).photo
    original, mirrored = (
        predictor.predict_case(item, allow_out_of_distribution=True).classification.probabilities
        for item in (photo, mirror_image(photo))
    )
    assert mirrored == pytest.approx(original, abs=1e-4)


@pytest.mark.xdist_group("study")
def test_predictor_rejects_the_vectors_of_another_classifier_on_loading(study, tmp_path):
    shutil.copytree(study / "model", tmp_path / "model")
    path = tmp_path / paths.CONCEPTS / "vectors.npz"
    replace(ConceptVectors.load(path), fingerprint="0" * 64).save(path)
    with pytest.raises(InputError, match="weights"):
        Predictor(tmp_path, uses_masks=False)


@pytest.mark.xdist_group("study")
def test_predict_command_stops_on_the_vectors_of_another_classifier(study, tmp_path):
    shutil.copytree(study / "model", tmp_path / "model")
    path, photo_path = tmp_path / paths.CONCEPTS / "vectors.npz", tmp_path / "OD.png"
    replace(ConceptVectors.load(path), fingerprint="0" * 64).save(path)
    write_png(photo_path, draw_retina(0.5, 0.5, 7).photo)
    arguments = [photo_path, "--study", tmp_path, "--out", tmp_path / "out"]
    with pytest.raises(InputError, match="weights"):
        predict.command(
            [*map(str, arguments), "--allow-out-of-distribution"], standalone_mode=False
        )
    assert not (tmp_path / "out" / "predictions.csv").exists()


@pytest.mark.xdist_group("study")
def test_predict_case_gives_the_same_row_lazily_and_concurrently(study):
    photo, options = draw_retina(0.5, 0.5, 7).photo, {"allow_out_of_distribution": True}
    expected = Predictor(study, uses_masks=False, is_lazy=True).predict_case(photo, **options)
    with run_tasks_concurrently():
        actual = Predictor(study, uses_masks=False).predict_case(photo, **options)
    assert actual.second_opinion
    assert actual.to_row() == pytest.approx(expected.to_row(), abs=1e-5, nan_ok=True)
