"""What is claimed from a result, and how it is worded and drawn."""

import numpy as np
import pandas as pd
import pytest

from ropml.checks.agreement import Disagreement, compare_scores, find_disagreements
from ropml.intervention import analyze_responses
from ropml.views.blocks import Section
from ropml.views.document import write_document
from ropml.views.intervention import describe_intervention, plot_intervention
from ropml.views.intervention_blocks import build_effect_blocks, build_shortcut_blocks

CLASSES = ["normal", "pre-plus", "<b>plus"]


def render_section(result, output_directory):
    figures = dict(plot_intervention(result))
    blocks = build_effect_blocks(result, figures) + build_shortcut_blocks(result, figures)
    write_document(output_directory, "Edits", [Section("edits", "Edits", blocks)])
    return (output_directory / "index.html").read_text(encoding="utf-8"), list(figures)


def test_ordinal_model_of_one_sign_is_described_without_a_shortcut(analyze, tmp_path):
    result = analyze(
        lambda z, edit, _: np.array([-4 * z[1], 2, 4 * z[1]]) * (edit.kind != "erased"),
        classes=CLASSES,
    )
    result.photos.loc[0, "problem"] = "blurred"
    text = " ".join(describe_intervention(result, CLASSES))
    assert "more dilation changes the log-odds of <b>plus by +" in text
    assert "An effect of tortuosity on normal is not shown" in text
    assert "shortcut" not in text
    assert "1 photograph(s) could not be edited (blurred: 1)." in text
    page, figure_names = render_section(result, tmp_path)
    assert figure_names == ["dose_response", "photo_effects", "nuisance_response"]
    assert "&lt;b&gt;plus" in page and "<b>" not in page


@pytest.mark.parametrize(
    ("is_erased", "expected"), [(False, "with the vessels erased, 100%"), (True, "explain only 0%")]
)
def test_stamp_is_reported_even_if_erasure_removes_it(analyze, is_erased, expected):
    def model(z, edit, photo):
        return -3 + 6 * (photo % 2) * (edit.kind != "erased" or not is_erased)

    sentences = describe_intervention(analyze(model), ["plus"])
    assert any("It may use a shortcut" in text and expected in text for text in sentences)


def test_result_without_an_edited_photograph_renders(simulate, tmp_path):
    photos, edits, logits, *rest = simulate(lambda *_: 0.0)
    photos = photos.assign(is_edited=False, problem="too dark")
    result = analyze_responses(photos, edits[:0], logits[:0], *rest)
    assert describe_intervention(result, ["plus"]) == [
        "No photograph could be edited.",
        "24 photograph(s) could not be edited (too dark: 24).",
    ]
    page, figure_names = render_section(result, tmp_path)
    assert not figure_names and "(too dark): 24" in page


def test_find_disagreements_names_missed_reversed_and_added_effects(analyze):
    scores = pd.DataFrame(
        {
            "concept": ["cti_mean", "apd_mean"],
            "sign": ["tortuosity", "dilation"],
            "effect": [0.1, 2.0],
            "p_value": [0.9, 0.001],
            "br": [-3.0, np.nan],
            "tcav": [1.0, 0.6],
            "ubs": [2.0, 2.0],
        }
    ).assign(label="plus", encoded=True, faithful=True, p_sensitivity=0.01)
    for name in ("br", "tcav", "ubs"):
        scores[f"{name}_low"], scores[f"{name}_high"] = scores[name] - 0.2, scores[name] + 0.2
    results = analyze(lambda z, *_: z[0]).to_tables() | {"headline": scores, "inner": scores}
    assert set(map(repr, find_disagreements(compare_scores(results, ["plus"])))) == {
        repr(Disagreement("tortuosity", "plus", "reversed", ["br"])),
        repr(Disagreement("tortuosity", "plus", "missed", ["effect"])),
        repr(Disagreement("dilation", "plus", "added", ["effect", "ubs"])),
    }
