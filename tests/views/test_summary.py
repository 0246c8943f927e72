from types import SimpleNamespace

import pandas as pd
import pytest

from ropml.views.summary import describe_reliance

CARD = SimpleNamespace(classes=["normal", "plus"], ordered=True)
SIGNS = {"cti_mean": "tortuosity", "cti_max": "tortuosity", "apd_mean": "dilation"}


def describe_effects(effects, label="plus"):
    """A concept whose effect is None is not significant."""
    rows = [
        (concept, name, SIGNS.get(concept), effect or 0.1, 0.001 if effect and name == label else 1)
        for concept, effect in effects.items()
        for name in CARD.classes
    ]
    scores = pd.DataFrame(rows, columns=["concept", "label", "sign", "effect", "p_value"])
    return " ".join(describe_reliance(CARD, scores.assign(encoded=True, faithful=True)))


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        (
            {"cti_mean": 2, "cti_max": None, "apd_mean": None},
            "It leans towards plus with more tortuosity. "
            "A separate effect of dilation on plus is neither shown nor ruled out.",
        ),
        (
            {"cti_mean": 2, "cti_max": -1},
            "It leans towards plus with more mean tortuosity. "
            "It leans towards plus with less greatest tortuosity.",
        ),
        (
            {"camera=old": -3, "apd_mean": -1},
            "It leans towards plus when camera is not old and with less dilation.",
        ),
    ],
)
def test_describe_reliance_names_signs_and_directions(effects, expected):
    assert describe_effects(effects) == expected


def test_describe_reliance_does_not_deny_an_effect_on_another_class():
    assert "towards or away from plus" in describe_effects({"apd_mean": -2}, label="normal")
