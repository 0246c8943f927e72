"""Train the monotonic network on the vessel concepts, and score its explanations."""

from typing import TYPE_CHECKING, Literal

import pandas as pd
from pydantic import Field

from ropml.classifier.evaluation import compute_metrics, estimate_mean
from ropml.errors import InputError
from ropml.measures import DEFAULT_CONCEPTS, STUDY_CATALOGUE
from ropml.measures.catalogue import MAJOR_CATALOGUE
from ropml.runtime.process import import_keras
from ropml.settings import Settings
from ropml.study import paths
from ropml.study.concepts import get_clinical_signs, get_magnitude_signs, select_concept_names
from ropml.study.feature_table import select_measures
from ropml.study.protocol import EvaluationSplit, list_model_splits
from ropml.study.settings import read_section
from ropml.study.tables import to_json_float, write_json, write_tables

if TYPE_CHECKING:
    from ropml.monotonic import MonotonicClassifier

Directions = dict[str, Literal[-1, 0, 1]]


class OpinionSettings(Settings):
    directions: Directions | None = Field(
        None,
        min_length=1,
        description="Monotonicity in severity per feature: 1 rising, -1 falling, 0 unconstrained; "
        "`null` uses the vessel concepts, and of a sign with a major measure only that.",
    )
    depth: float = Field(
        0.95, gt=0, le=1, description="The fraction of the impact that an explanation covers."
    )
    seed: int = Field(0, ge=0, description="Seeds the network's initial weights.")


def run() -> None:
    settings = read_section("opinion", OpinionSettings)
    import_keras()
    from ropml.monotonic.explanations import EXPLANATION_KINDS, EXPLANATION_SCORES

    usable = pd.read_parquet(paths.USABLE)
    features = select_measures(usable["id"], pd.read_parquet(paths.FEATURES))
    classes, ordered = list(usable["label"].cat.categories), usable["label"].cat.ordered
    _validate_directions(settings.directions or {}, ordered)
    opinion_tables = []
    for split in list_model_splits(usable):  # ends with the final model
        directions = settings.directions or _infer_directions(split, features)
        complete_features = features[list(directions)].dropna()
        network = _train_network(split, complete_features, directions, settings)
        rows = split.evaluated_set[split.evaluated_set["id"].isin(complete_features.index)]
        if len(rows):
            opinion_tables.append(_predict_opinions(network, rows, complete_features, settings))
    opinions = pd.concat(opinion_tables).sort_index()
    patient_ids, labels = opinions["patient"].to_numpy(), opinions["label"].cat.codes.to_numpy(int)
    scores = pd.DataFrame(
        [
            (kind, score, *estimate_mean(opinions[f"{kind}_{score}"].to_numpy(), patient_ids))
            for kind in EXPLANATION_KINDS
            for score in EXPLANATION_SCORES
        ],
        columns=["kind", "score", "value", "low", "high"],
    )
    probabilities = opinions[[f"p_{name}" for name in classes]].to_numpy()
    metrics = compute_metrics(probabilities, labels, patient_ids, classes, ordered)
    write_tables(
        paths.OPINION,
        opinions=opinions,
        opinion_evaluation=metrics,
        opinion_scores=scores,
        opinion_directions=pd.DataFrame(directions.items(), columns=["feature", "direction"]),
    )
    rule_metrics = {
        row.score: to_json_float(row.value) for row in scores.query("kind == 'rule'").itertuples()
    }
    write_json(paths.OPINION / "metrics.json", {"rule": rule_metrics})


def _validate_directions(directions: Directions, ordered: bool) -> None:
    for name in directions:
        if name not in STUDY_CATALOGUE:
            raise InputError(
                f"params.yaml: opinion.directions must name vessel features, received {name!r}."
            )
    if not ordered and any(directions.values()):
        raise InputError(
            "params.yaml: opinion.directions must all be 0 for unordered classes, "
            f"received {directions}."
        )


def _train_network(
    split: EvaluationSplit,
    features: pd.DataFrame,
    directions: Directions,
    settings: OpinionSettings,
) -> "MonotonicClassifier":
    """Fit and save the split's network. `features` has the images that have every measure."""
    from ropml.inference.second_opinion import NETWORK_FILE_NAME, SIDECAR_FILE_NAME
    from ropml.monotonic import MonotonicClassifier

    if gap := _find_class_without_measures(split, features.index):
        raise InputError(
            f"params.yaml: no {gap} has all of the second opinion's measures, "
            f"{', '.join(directions)}. Those that need an optic disc are undefined without one, "
            "as on your own masks. Name others in opinion.directions."
        )
    is_complete = split.training_set["id"].isin(features.index)
    rows, omitted = split.training_set[is_complete], split.training_set[~is_complete]
    labels = rows["label"].cat
    network = MonotonicClassifier(
        directions,
        ordered=list(labels.categories) if labels.ordered else None,
        random_state=settings.seed,
    ).fit(features.loc[rows["id"]], rows["label"].astype(str), rows["patient"])
    network.save(split.opinion_directory / NETWORK_FILE_NAME)
    omitted_patients = dict(zip(omitted["id"], omitted["patient"], strict=True))
    write_json(
        split.opinion_directory / SIDECAR_FILE_NAME,
        {"format": 1, "depth": settings.depth, "omitted_patients": omitted_patients},
    )
    return network


def _predict_opinions(
    network: "MonotonicClassifier",
    rows: pd.DataFrame,
    features: pd.DataFrame,
    settings: OpinionSettings,
) -> pd.DataFrame:
    """Return the prediction, explanations and explanation scores of each of `rows`."""
    from ropml.inference.second_opinion import explain_predictions
    from ropml.monotonic.explanations import EXPLANATION_KINDS, EXPLANATION_SCORES

    features = features.loc[rows["id"]]
    probabilities = pd.DataFrame(network.predict_proba(features), rows.index, network.classes_)
    explanations = explain_predictions(
        network, features, rows["patient"].to_numpy(), settings.depth
    )
    scores = {
        f"{kind}_{score}": [getattr(getattr(item, kind), score) for item in explanations]
        for kind in EXPLANATION_KINDS
        for score in EXPLANATION_SCORES
    }
    return (
        rows[["id", "patient", "label"]]
        .assign(predicted=[explanation.predicted for explanation in explanations])
        .join(probabilities[rows["label"].cat.categories].add_prefix("p_"))
        .assign(
            rule=[str(explanation.rule) for explanation in explanations],
            similar=[explanation.similar.index for explanation in explanations],
            opponent=[explanation.opponent.index for explanation in explanations],
            **scores,
        )
    )


def _find_class_without_measures(split: EvaluationSplit, complete_ids: pd.Index) -> str | None:
    """Describe the first class of the test or training set that has no image in `complete_ids`."""
    is_final = split.outer_fold is None
    rows = split.usable if is_final else split.training_set
    for (name, label), group in rows.groupby(["split", "label"], observed=True):
        if not group["id"].isin(complete_ids).any():
            scope = "" if is_final else f" outside fold {split.outer_fold}"
            return f"{name} image graded {label}{scope}"
    return None


def _infer_directions(split: EvaluationSplit, features: pd.DataFrame) -> Directions:
    """Constrain severity to rise with tortuosity and dilation, but not with their dispersion."""
    # A disc is often undetected, so a concept that needs one is used only if every image has it.
    concepts = [
        name
        for name in select_concept_names(split)
        if name in features and not (STUDY_CATALOGUE[name].needs_disc and features[name].hasnans)
    ]
    major_names = [name for name in concepts if name in MAJOR_CATALOGUE]
    # The major measures replace the other features of their sign, which keeps the rules short.
    major_signs = set(get_clinical_signs(major_names).values())
    names = [
        name
        for name, sign in get_clinical_signs(concepts or DEFAULT_CONCEPTS).items()
        if name in major_names or sign not in major_signs
    ]
    signs = get_magnitude_signs(names) if split.usable["label"].cat.ordered else {}
    return {name: 1 if signs.get(name) in ("tortuosity", "dilation") else 0 for name in names}
