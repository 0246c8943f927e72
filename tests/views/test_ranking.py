import io

import numpy as np
import pandas as pd
import pytest

from ropml.views.ranking import plot_densities, plot_gallery, plot_ranking

CLASSES = ["normal", "pre-plus", "plus"]


def test_plot_ranking_puts_the_highest_importance_on_top():
    ranking = pd.DataFrame(
        {
            "feature": ["cti_median", "apd_mean", "ic_max"],
            "importance": [0.5, 0.3, 0.2],
            "top5": 1.0,
            "top10": 1.0,
        }
    )
    bars = plot_ranking(ranking).axes[0].patches
    assert max(bars, key=lambda bar: bar.get_y()).get_width() == ranking["importance"].max()


def test_plot_densities_labels_units_and_skips_missing_and_constant_features():
    labels = np.resize(CLASSES, 30)
    features = pd.DataFrame(
        {"cti_median": np.linspace(1, 1.3, 30), "ddc_mean": np.nan, "apd_min": 2.0}
    )
    figure = plot_densities(features, labels, CLASSES, ["cti_median", "ddc_mean", "apd_min"])
    figure.savefig(io.BytesIO(), dpi=30)
    assert [ax.get_xlabel() for ax in figure.axes][:2] == ["no unit", "px"]
    assert [len(ax.collections) for ax in figure.axes] == [3, 0, 0]


@pytest.mark.parametrize(("size", "expected_ids"), [(9, "i g e c a"), (2, "b a"), (0, "")])
def test_plot_gallery_orders_images_by_ascending_value(size, expected_ids):
    values = pd.Series({**dict(zip("abcdefghi", range(size, 0, -1), strict=False)), "z": np.nan})
    requested_ids = []
    plot_gallery(values, lambda image: requested_ids.append(image) or np.eye(4), "apd_mean")
    assert requested_ids == expected_ids.split()
