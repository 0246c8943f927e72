"""The signs that concept vectors name, on the runs of intervention_planted.py.

Vectors are fitted on the measured training photographs, whose signs are independent, and scored on
the whole test pool, at the layer of frozen features.
"""

import warnings
from functools import cache

import keras
import numpy as np
import pandas as pd
from scipy.stats import ttest_ind
from xplique.concepts import Cav, Tcav

import ropml
from ropml.checks.significance import SIGNIFICANCE_LEVEL, select_significant_effects
from ropml.intervention.design import SIGNS

warnings.filterwarnings("ignore", "Precision loss")  # TCAV is often 1 for every vector
PLUS = 2
CAVS_BY_HEAD = {}
CAV_COUNT = 5  # for each sign, and of random vectors


@cache
def build_model(feature_count, hidden_count):
    """Return one Keras head for all runs, so that Xplique traces it once."""
    inputs = keras.Input((feature_count,))
    hidden = keras.layers.Dense(hidden_count, "tanh")(
        keras.layers.Identity(name="features")(inputs)
    )
    model = keras.Model(inputs, keras.layers.Dense(3)(hidden))
    return model, Cav(model, "features", batch_size=1024), Tcav(model, "features")


def name_signs_by_xplique(head, concepts, training_features, plus_features, seed):
    """Kim et al.'s test: a t-test of several vectors' TCAV against that of random vectors."""
    _, fitter, scorer = build_model(*head[0].shape)
    key = head[0].tobytes()
    if key not in CAVS_BY_HEAD:  # one head is tested at each correlation
        keras.utils.set_random_seed(seed)
        rng, size = np.random.default_rng(seed), len(concepts) // 4
        CAVS_BY_HEAD[key] = {
            name: [
                fitter.fit(
                    training_features[
                        rng.permutation(len(concepts))[:size]
                        if name == "random"
                        else np.argsort(concepts[name].to_numpy())[-size:]
                    ],
                    training_features[rng.permutation(len(concepts))[:size]],
                )
                for _ in range(CAV_COUNT)
            ]
            for name in [*SIGNS, "random"]
        }
    scores = {
        name: np.array([scorer.score(plus_features, PLUS, cav) for cav in cavs])
        for name, cavs in CAVS_BY_HEAD[key].items()
    }
    return {
        sign: scores[sign].mean() - 0.5
        for sign in SIGNS
        if ttest_ind(scores[sign], scores["random"]).pvalue < SIGNIFICANCE_LEVEL
    }


def name_signs_by_peers(head, training, pool, seed):
    """Return, by method, the signs that it finds significant for plus, with their directions."""
    (rows, features), (photos, edits, edit_features, _) = training, pool
    is_measured = rows[SIGNS].notna().all(axis=1).to_numpy()
    rows, features = rows[is_measured], features[is_measured]
    photos, test_features = photos[photos["is_edited"]], edit_features[edits["kind"] == "original"]
    model = build_model(*head[0].shape)[0]
    model.set_weights(head)
    table = pd.concat([rows, photos.assign(patient=-1 - photos["patient"])], ignore_index=True)
    scores = (
        ropml.attribute(
            model,
            np.vstack([features, test_features]),
            table[SIGNS],
            "features",
            table["grade"],
            table.index >= len(rows),
            table["patient"],
            pooling="avg",
            seed=seed,
        )
        .scores.query(f"label == {PLUS}")
        .set_index("concept")
    )
    is_sensitive = scores["encoded"] & (scores["p_sensitivity"] < SIGNIFICANCE_LEVEL)
    plus_features = test_features[photos["grade"] == PLUS]
    return {
        "effect": select_significant_effects(scores)["effect"].to_dict(),
        "Br, by p-value": scores.loc[is_sensitive, "br"].to_dict(),
        "Br, by interval": scores.query("br_low > 0 or br_high < 0")["br"].to_dict(),
        "Xplique's TCAV": name_signs_by_xplique(head, rows[SIGNS], features, plus_features, seed),
    }
