from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from PIL import Image

import ropml
from ropml.commands import cli
from ropml.deidentification import deidentify_photo
from ropml.images import quantize_to_uint8
from ropml.measures import CATALOGUE, Unmeasurable
from ropml.segmentation import load_segmenter

VEIN_WIDTH, ARTERY_AMPLITUDE = 4.5, 9


@pytest.fixture(scope="module")
def curves(drawn_fundus):
    """Nearly straight veins alternate with tortuous arteries."""
    return drawn_fundus.make_radial_curves([2, ARTERY_AMPLITUDE] * 4)


@pytest.fixture(scope="module")
def photo(drawn_fundus, curves):
    return drawn_fundus.draw_fundus(curves, [VEIN_WIDTH, 3] * 4)[0]


@pytest.fixture(scope="module")
def masks(drawn_fundus, curves):
    """Brush strokes, far wider than the vessels."""
    return {
        "artery_mask": drawn_fundus.draw_vessel_map(curves[1::2], 10) > 0.5,
        "vein_mask": drawn_fundus.draw_vessel_map(curves[::2], 10) > 0.5,
    }


@pytest.fixture(scope="module")
def measures(photo):
    return ropml.measure_photo(photo)


class TestMeasurePhoto:
    def test_features_are_those_of_the_working_frame(self, photo, measures):
        result = load_segmenter().segment_in_working_frame(deidentify_photo(photo).pixels)
        coverage = quantize_to_uint8(result.vessels) / np.float32(255)
        expected = ropml.vessel_features(coverage, result.disc, result.disc_diameter)
        pd.testing.assert_series_equal(measures[list(CATALOGUE)], expected, check_exact=True)
        assert len(measures) == 143 + 20 and measures.notna().all()

    def test_measures_do_not_depend_on_resolution(self, photo, measures):
        enlarged = cv2.resize(photo, None, fx=2, fy=2, interpolation=cv2.INTER_CUBIC)
        names = ["major_width", "major_tortuosity"]
        np.testing.assert_allclose(ropml.measure_photo(enlarged)[names], measures[names], rtol=0.05)

    def test_masks_add_venous_width_and_arterial_tortuosity(
        self, drawn_fundus, photo, masks, measures
    ):
        result = ropml.measure_photo(photo, **masks)
        curvature = drawn_fundus.compute_mean_curvature(ARTERY_AMPLITUDE)
        assert result["arterial_tortuosity"] == pytest.approx(curvature, rel=0.08)
        assert result["venous_width"] == pytest.approx(VEIN_WIDTH, rel=0.15)
        pd.testing.assert_series_equal(result[measures.index], measures)
        swapped = ropml.measure_photo(
            photo, artery_mask=masks["vein_mask"], vein_mask=masks["artery_mask"]
        )
        assert swapped["arterial_tortuosity"] < 0.4 * curvature
        assert swapped["venous_width"] < 0.8 * result["venous_width"]

    def test_invalid_masks_are_rejected(self, photo, masks):
        arteries, veins = masks.values()
        for artery_mask, vein_mask, message in [
            (arteries, None, "both artery_mask and vein_mask"),
            (arteries, veins[:600], "vein mask is 640×600"),
            (arteries | veins, arteries | veins, "overlap by 100%"),
        ]:
            with pytest.raises(ropml.InputError, match=message):
                ropml.measure_photo(photo, artery_mask=artery_mask, vein_mask=vein_mask)

    def test_ungradable_photograph_raises_its_problem(self, photo):
        with pytest.raises(Unmeasurable, match="too dark"):
            ropml.measure_photo(photo // 10)

    def test_burned_in_text_is_not_measured(self, photo, measures):
        captioned = photo.copy()
        cv2.putText(captioned, "SMITH 0412", (215, 610), cv2.FONT_HERSHEY_SIMPLEX, 1, (0, 0, 0), 2)
        names = ["major_width", "major_tortuosity", "curvature_mean"]
        np.testing.assert_allclose(
            ropml.measure_photo(captioned)[names], measures[names], rtol=0.05
        )


class TestCommand:
    @pytest.fixture(autouse=True)
    def write_photo(self, photo, tmp_path, monkeypatch):
        monkeypatch.chdir(tmp_path)
        save_image("photos/eye.png", photo)

    def test_each_photograph_has_measures_or_a_problem(self, photo, measures):
        save_image("=dark.png", photo // 10)
        output = run_measure("photos", "=dark.png")
        table = pd.read_csv("table.csv")
        assert "Measured 1 of 2" in output and "=dark.png: too dark" in output
        quality_columns = ["quality_score", "shows_posterior_pole"]
        assert list(table) == ["image", "problem", *measures.index, *quality_columns, "model"]
        assert list(table["image"]) == ["photos/eye.png", "'=dark.png"]
        assert list(table["problem"].fillna("")) == ["", "too dark"]
        np.testing.assert_allclose(table[measures.index].iloc[0], measures, rtol=1e-5)
        assert table[measures.index].iloc[1].isna().all()

    def test_unreadable_file_fails_after_the_table_is_written(self):
        Path("photos/truncated.png").write_bytes(Path("photos/eye.png").read_bytes()[:99])
        with pytest.raises(ropml.InputError, match=r"truncated\.png"):
            run_measure("photos")
        assert list(pd.read_csv("table.csv")["problem"].fillna("")) == ["", "unreadable"]

    def test_earlier_table_is_renamed_and_another_file_is_not_replaced(self):
        earlier_text = "image,problem,major_width,major_tortuosity\n"
        Path("table.csv").write_text(earlier_text)
        run_measure("photos")
        assert Path("table.previous-1.csv").read_text() == earlier_text
        Path("table.csv").write_text("image,grade\n")
        with pytest.raises(ropml.InputError, match="is not replaced"):
            run_measure("photos")
        assert Path("table.csv").read_text() == "image,grade\n"

    def test_masks_are_paired_by_name(self, photo, masks):
        for name in ("resized", "unmasked"):
            save_image(f"photos/{name}.png", photo)
        for directory, mask in zip(("arteries", "veins"), masks.values(), strict=True):
            save_image(f"photos/{directory}/eye_mask.png", mask)
            save_image(f"photos/{directory}/resized.png", mask[::2, ::2])
        with pytest.raises(ropml.InputError, match=r"resized\.png: The artery mask is 320×320"):
            run_measure("photos", "--artery-masks=photos/arteries", "--vein-masks=photos/veins")
        table = pd.read_csv("table.csv")
        assert list(table["problem"].fillna("")) == ["", "unusable mask", ""]
        assert list(table["major_width"].notna()) == [True, False, True]
        assert list(table["venous_width"].notna()) == [True, False, False]
        expected = ropml.measure_photo(photo, **masks)
        np.testing.assert_allclose(table[expected.index].iloc[0], expected, rtol=1e-5)

    @pytest.mark.parametrize(
        ("file_names", "message"),
        [
            (["arteries/eye.png", "veins/other.png"], "No photograph has a mask in both"),
            (["arteries/eye.png", "veins/eye.png", "veins/eye.bmp"], "both match"),
            (["arteries/eye.png", "veins/eye.png", "photos/left/eye.png"], "matches both"),
        ],
    )
    def test_ambiguous_or_absent_masks_are_rejected(self, masks, file_names, message):
        for name in file_names:
            save_image(name, masks["vein_mask"])
        with pytest.raises(ropml.InputError, match=message):
            run_measure("photos", "--artery-masks=arteries", "--vein-masks=veins")
        assert not Path("table.csv").exists()

    def test_one_mask_option_is_rejected(self):
        with pytest.raises(ropml.InputError, match="both --artery-masks and --vein-masks"):
            run_measure("photos", "--vein-masks=photos")


def save_image(name, pixels):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(name)


def run_measure(*arguments):
    arguments = ["measure", *arguments, "--out", "table.csv"]
    result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output
