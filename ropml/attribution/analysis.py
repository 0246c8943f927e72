"""Concept attribution: one pass over the images, then scores for every layer and concept."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ropml.attribution.adapters import Model, ModelAdapter, Site, create_adapter
from ropml.attribution.cohort import Cohort, read_cohort
from ropml.attribution.effect import compute_effects, standardise_concepts
from ropml.attribution.fitting import ModelFit, fit_recording, pool_model_fits
from ropml.attribution.recording import Recording, record_images
from ropml.attribution.remainder import compute_remainder
from ropml.attribution.resampling import MaxStatisticTest
from ropml.attribution.scores import Columns, SiteScorer
from ropml.attribution.tables import build_long_table
from ropml.attribution.vectors import ConceptVectors
from ropml.errors import InputError

POOLINGS = ("avg", "max", "none")
RANDOMISED_COLUMNS = ["tcav", "br", "ubs", "effect", "p_value"]  # repeated with shuffled weights


@dataclass(eq=False)
class Attribution:
    """The result of `attribute`. docs/methods/attribution.md defines the columns.

    Attributes:
        r2: R² of each concept vector, one row per layer, pooling and concept.
        scores: TCAV, Br, UBS and `effect` with 95% confidence intervals and p-values, one row per
            layer, pooling, concept and class. `note` gives the reason for an undefined score.
        sensitivities: Directional derivatives of the logits, one row per test image, layer,
            pooling, concept and class.
        sweep: R² by ridge penalty, one row per layer, pooling, concept and penalty.
        cosines: Cosine similarities, one row per layer, pooling and pair of concept vectors.
        remainder: The fraction of the logits' variance that the concepts explain (`accounted`),
            and the fraction of the residual variance that the label explains (`shortcut`).
        vectors: The fitted concept vectors.
    """

    r2: pd.DataFrame
    scores: pd.DataFrame
    sensitivities: pd.DataFrame
    sweep: pd.DataFrame
    cosines: pd.DataFrame
    remainder: pd.DataFrame
    vectors: ConceptVectors


def attribute(
    model: Model,
    images: Any,
    concepts: pd.DataFrame,
    layers: str | Sequence[str],
    labels: ArrayLike,
    test: ArrayLike,
    groups: ArrayLike | None = None,
    pooling: str | Sequence[str | None] | None = ("avg", "max"),
    *,
    fit: ArrayLike | None = None,
    classes: Sequence[Any] | None = None,
    families: Mapping[str, str] | None = None,
    ridge: float | None = None,
    randomised: bool = False,
    seed: int = 0,
) -> Attribution:
    """Measure which concepts a classifier's layers encode, and which affect its predictions.

    Args:
        model: A single-input Keras model (on TensorFlow or JAX) or `torch.nn.Module` that ends in
            logits, a softmax, a sigmoid or an average of sigmoids. It is not modified.
        images: An array of shape (image_count, ...), or an iterable of batches, preprocessed for
            `model` and in the row order of `concepts`.
        concepts: One row per image and one column per concept. NaN marks a missing value.
        layers: Layer names; `outer/inner` where a nested layer's name is not unique. For
            PyTorch, the names of `model.named_modules()`.
        labels: Shape (image_count,). Each image's class, as an output index or a name in `classes`.
        test: Boolean mask of shape (image_count,): the images to score. `model` should not have
            been trained on them.
        groups: Shape (image_count,). Each image's patient. If None, images are independent.
        pooling: One or more of "avg", "max" and "none". The first two pool a transformer's patch
            tokens, and keep its class tokens apart.
        fit: Boolean mask of shape (image_count,): the images to fit the vectors on. Defaults to
            the complement of `test`.
        classes: Class names in the order of the model's outputs.
        families: Maps concepts that measure the same quantity to one family name. `effect`
            adjusts only for the concepts of other families.
        ridge: The ridge penalty λ, or 0 for least squares. If None, it is selected by
            patient-level cross-validation.
        randomised: Whether to also score the model with shuffled weights, in the columns
            `*_randomised`.
        seed: Seed of the permutation tests and the weight shuffle.

    Returns:
        The score tables and the fitted concept vectors.

    Raises:
        InputError: An argument is invalid, `images` does not match the rows of `concepts`, a
            patient is in both `fit` and `test`, or a layer or the logits of `model` cannot be read.

    Examples:
        A model whose only logit is an image's mean red value responds to red, and not to blue:

        >>> import keras
        >>> pool, head = keras.layers.GlobalAveragePooling2D(name="pool"), keras.layers.Dense(1)
        >>> model = keras.Sequential([keras.Input((1, 1, 3)), pool, head])
        >>> model.set_weights([np.array([[1], [0], [0]]), np.zeros(1)])
        >>> colours = np.random.default_rng(0).normal(size=(200, 3))
        >>> concepts = pd.DataFrame(colours, columns=["red", "green", "blue"])[["red", "blue"]]
        >>> images, labels, test = colours[:, None, None], colours[:, 0] > 0, np.arange(200) >= 150
        >>> scores = attribute(model, images, concepts, "pool", labels, test, pooling="avg").scores
        >>> scores.query("label == 1 and p_value < 0.05")["concept"].tolist()
        ['red']
    """
    cohort = read_cohort(concepts, labels, test, groups, fit, classes, families or {})
    sites = list_sites(layers, pooling)
    if ridge is not None and not 0 <= ridge < np.inf:
        raise InputError(f"`ridge` must be finite and non-negative, or None; received {ridge}.")
    adapters = create_adapters(model, sites, cohort, seed if randomised else None)
    with record_adapters(adapters, images, cohort, classes) as recordings:
        fits = [fit_recording(item, cohort, cohort.fit, ridge, seed) for item in recordings]
    return score_models([fits], cohort, seed)


def list_sites(
    layers: str | Sequence[str], pooling: str | Sequence[str | None] | None
) -> list[Site]:
    """Return every pair of a layer and a pooling, or raise InputError."""
    poolings = [name or "none" for name in _to_unique_list(pooling)]
    sites = [(layer, name) for layer in _to_unique_list(layers) for name in dict.fromkeys(poolings)]
    if not sites or not set(poolings) <= set(POOLINGS):
        raise InputError(
            f"`layers` must name at least one layer and `pooling` at least one of {POOLINGS}; "
            f"received layers={layers!r} and pooling={pooling!r}."
        )
    if not all(isinstance(layer, str) for layer, _ in sites):
        raise InputError(
            f"`layers` must contain layer names; received {layers!r}. Pass each layer's `.name`."
        )
    return sites


def create_adapters(
    model: Model, sites: Sequence[Site], cohort: Cohort, shuffle_seed: int | None
) -> list[ModelAdapter]:
    """Return the adapter of `model` and, with a `shuffle_seed`, one with shuffled weights."""
    seeds = dict.fromkeys([None, shuffle_seed])
    return [create_adapter(model, sites, cohort.labels, seed) for seed in seeds]


@contextmanager
def record_adapters(
    adapters: Sequence[ModelAdapter],
    images: Any,
    cohort: Cohort,
    classes: Sequence[Any] | None,
    fit_sources: Sequence[Recording] = (),
) -> Iterator[list[Recording]]:
    """Yield each adapter's recording of `cohort`.

    With `fit_sources`, one per adapter, the fit images' activations are copied and not computed.
    """
    with ExitStack() as stack:
        recordings = [
            stack.enter_context(closing(Recording(adapter, cohort, classes)))
            for adapter in adapters
        ]
        if fit_sources:
            for recording, source in zip(recordings, fit_sources, strict=True):
                recording.copy_fit_activations(source)
            all_images = np.ones(cohort.image_count, bool)
            cohort = cohort.select_images(~all_images, all_images)
        record_images(recordings, images, cohort)
        adapters[0].validate_output_range()
        yield recordings


def score_models(
    model_fits: Sequence[Sequence[ModelFit]],
    cohort: Cohort,
    seed: int,
    is_scored: np.ndarray | None = None,
) -> Attribution:
    """Pool and score each model's fits, whose test images partition `cohort.test`."""
    # An undefined score evaluates to NaN, and its row gets a `note`.
    with np.errstate(divide="ignore", invalid="ignore"):
        result, *controls = (
            _score_fit(pool_model_fits(fits), cohort, seed, is_scored)
            for fits in zip(*model_fits, strict=True)
        )
    for control in controls:
        result.r2 = result.r2.join(control.r2[["r2"]].add_suffix("_randomised"))
        result.scores = result.scores.join(
            control.scores[RANDOMISED_COLUMNS].add_suffix("_randomised")
        )
    return result


def _to_unique_list(names: Any) -> list[Any]:
    return [names] if names is None or isinstance(names, str) else list(dict.fromkeys(names))


def _stack_columns(site_columns: Sequence[Columns]) -> Columns:
    return {name: np.stack([columns[name] for columns in site_columns]) for name in site_columns[0]}


def _score_fit(
    fit: ModelFit, cohort: Cohort, seed: int, is_scored: np.ndarray | None
) -> Attribution:
    sites, classes = list(fit.vectors.directions), fit.vectors.classes
    class_masks = np.equal.outer(fit.vectors.outputs, cohort.labels)
    is_testable = np.array([len(set(cohort.test.patients[mask])) > 1 for mask in class_masks])
    permutation_test = MaxStatisticTest()
    site_r2, site_sweeps, site_scores = [], [], []
    for site_fit in fit.sites:
        scorer = SiteScorer(site_fit, cohort, class_masks)
        site_r2.append(scorer.compute_r2_columns())
        site_sweeps.append(scorer.compute_sweep_columns())
        site_scores.append(
            scorer.compute_score_columns()
            | {"statistic": scorer.compute_test_statistics(permutation_test, is_testable)}
        )
    r2, sweep, scores = map(_stack_columns, (site_r2, site_sweeps, site_scores))

    max_br = np.fmax.reduce(np.abs(scores["br"]), axis=(1, 2), keepdims=True)
    for suffix in ("", "_low", "_high"):
        scores[f"br_scaled{suffix}"] = scores[f"br{suffix}"] / np.where(max_br > 0, max_br, 1)
    p_values = permutation_test.compute_p_values(scores.pop("statistic"))
    scores["p_sensitivity"] = np.maximum(p_values, scores.pop("p_sensitivity"))
    notes = scores.pop("note").astype(object)
    scores |= compute_effects(fit, cohort, class_masks, is_testable, seed, is_scored)
    scores["note"] = np.char.strip((notes + " " + scores.pop("note")).astype(str))
    scores["encoded"] = r2["encoded"][..., None]

    encoded = dict(zip(sites, r2["encoded"].tolist(), strict=True))
    concept_vectors = replace(fit.vectors, encoded=encoded)
    sensitivities = [site_fit.class_sensitivities for site_fit in fit.sites]
    cosines = np.stack([site_fit.cosines for site_fit in fit.sites])
    axes: dict[str, Sequence[Any]] = {"site": sites, "concept": cohort.concepts}
    sweep_table = build_long_table(axes | {"step": range(sweep["r2"].shape[2])}, sweep)
    logits = fit.logits
    if fit.is_exclusive:  # softmax is invariant to a shift of all logits
        logits = logits - logits.mean(axis=1, keepdims=True)
    return Attribution(
        r2=build_long_table(axes, r2),
        scores=build_long_table(axes | {"label": classes}, scores),
        sensitivities=concept_vectors.tabulate(cohort.test.rows.tolist(), np.stack(sensitivities)),
        sweep=sweep_table.drop(columns="step"),
        cosines=build_long_table(axes | {"other": cohort.concepts}, {"cosine": cosines}),
        remainder=compute_remainder(
            logits, standardise_concepts(cohort), cohort.labels, cohort.test.folds
        ),
        vectors=concept_vectors,
    )
