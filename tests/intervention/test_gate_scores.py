from types import SimpleNamespace

import pandas as pd

from ropml.checks.gate import compare_to_baseline, create_baseline
from ropml.checks.gate_scores import collect_gate_scores


def test_collect_gate_scores_limits_the_auc_tolerance_and_includes_the_intervention(analyze):
    def create_table(**columns):
        return pd.DataFrame({name: [value] for name, value in columns.items()})

    score = {"value": 0.8, "low": 0.4, "high": 1.0}
    concept = create_table(layer="x", pooling="avg", concept="width", label="plus", p_value=1.0)
    concept = concept.assign(encoded=True, faithful=True)
    for name in ("r2", "br", "effect"):
        concept[[name, f"{name}_low", f"{name}_high"]] = [list(score.values())]
    results = dict.fromkeys(("r2", "inner", "headline"), concept) | {
        "evaluation": create_table(metric="auc", label="plus", **score),
        "remainder": create_table(score="accounted", **score),
        "leakage": create_table(score="fixed_mark", value=0.2),
        "opinion_scores": create_table(score="correctness", kind="rule", **score),
    }
    card = SimpleNamespace(classes=["normal", "plus"], ordered=True)
    results |= analyze(lambda z, *_: 2 * z[0]).to_tables()
    baseline = create_baseline(collect_gate_scores(card, results), pretrained=False)
    assert baseline.signs == {"intervention/tortuosity/plus": 1}
    results |= analyze(lambda z, edit, _: 2 * z[1] * (edit.kind != "erased")).to_tables()
    checks = compare_to_baseline(baseline, collect_gate_scores(card, results), False, {})
    assert {check.name for check in checks if not check.passed} >= {
        "intervention/tortuosity/plus",
        "intervention/dilation/plus",
        "survives_erasure/plus",
    }
    tolerances = baseline.scores
    assert (tolerances["auc/plus"].tolerance, tolerances["fixed_mark"].tolerance) == (0.05, 0.1)
    results |= analyze(lambda z, *_: 2 * z.sum(), 12, noise=1).to_tables()
    scores = create_baseline(collect_gate_scores(card, results), pretrained=False).scores
    assert (
        scores["intervention/dilation/plus"].tolerance
        < 0.501 * scores["intervention/dilation/plus"].value
    )
