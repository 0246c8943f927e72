"""The `classifier` and `tune` sections of params.yaml."""

from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ropml.classifier.architecture import INCEPTION, INPUT_SIZE
from ropml.classifier.inputs import InputKind, InputSpec
from ropml.runtime.processor import has_fast_bfloat16, has_fast_float16
from ropml.settings import Settings


class ClassifierSettings(Settings):
    network: str = Field(
        INCEPTION,
        description="`inception_v1`, a Hugging Face model or directory, or a `keras.applications` "
        "name.",
    )
    input: InputKind = Field(
        "vessels", description="`vessels`, `colour`, or `fused`: both, and the vessel measures."
    )
    input_size: int = Field(
        INPUT_SIZE, ge=64, le=640, description="The input's height and width, in pixels."
    )
    weights: str = Field(
        "auto", description="The initial weights: `auto`, `imagenet`, `random` or a file."
    )
    fine_tune: bool = Field(
        True, description="`false` freezes the whole backbone, and fits only the last layer."
    )
    frozen_through: str | None = Field(
        "auto",
        description="The last frozen layer. `auto` trains the top third; `null` trains all.",
    )
    views: int = Field(
        8, ge=1, le=8, description="The number of augmentations (90° rotations and flips), up to 8."
    )
    test_time_augmentations: Literal[1, 2, 4, 8] = Field(
        1, description="The augmentations whose logits a prediction averages; 2 adds the mirror."
    )
    fit_head_first: bool = Field(
        True, description="Initialise the last layer by logistic regression on its inputs."
    )
    ordinal: bool = Field(
        False, description="Give that regression one severity axis, if the classes are ordered."
    )
    soft_labels: bool = Field(
        False, description="Train on the fractions of the graders' votes, where there are several."
    )
    optimizer: Literal["adam", "sgd"] = Field(
        "adam", description="`adam`, with warm-up and weight averaging, or `sgd` without momentum."
    )
    batch_size: int = Field(32, ge=1, description="The number of maps per training step.")
    epochs: int = Field(
        40, ge=1, description="The maximum number of epochs; early stopping may select fewer."
    )
    patience: int | None = Field(
        5, ge=1, description="Early stopping: epochs without improvement; `null` disables it."
    )
    patience_maps: int = Field(
        6000, ge=1, description="The same limit in maps (2 epochs or more); the lower one applies."
    )
    least_gain: float = Field(
        0.005, ge=0, description="The minimum improvement in validation loss, in nats."
    )
    seed: int = Field(0, ge=0, description="Seeds the shuffling and the augmentations.")
    start_seed: int = Field(
        0, ge=0, description="Seeds random initial weights; each value gives a different network."
    )
    device: Literal["auto", "cpu", "gpu"] = Field(
        "auto", description="`auto` uses a GPU if one is visible; `gpu` requires one."
    )
    precision: Literal["auto", "fastest", "float32", "mixed_float16", "mixed_bfloat16"] = Field(
        "auto",
        description="`auto` is `mixed_float16` on a GPU with tensor cores, else `float32`. "
        "`fastest` also trains all layers in `mixed_bfloat16` on a CPU that has it.",
    )
    max_cache_gb: float | None = Field(
        None,
        gt=0,
        description="Fine-tuning uses fewer `views` if the frozen layers' outputs would take more "
        "disk; `null` is no limit.",
    )

    @property
    def input_spec(self) -> InputSpec:
        return InputSpec(self.input, self.input_size)

    @property
    def augmentation_count(self) -> int:
        """The number of augmentations that training or prediction uses."""
        return max(self.views, self.test_time_augmentations)

    @property
    def uses_activations(self) -> bool:
        """Whether training reads outputs of the initial network, which can be cached."""
        return not self.fine_tune or self.fit_head_first or bool(self.frozen_through)

    def count_cached_augmentations(self, bytes_per_augmentation: int) -> int:
        """Return the count that fits in `max_cache_gb`, but at least `test_time_augmentations`."""
        if self.max_cache_gb is None:
            return self.augmentation_count
        max_count = int(self.max_cache_gb * 1e9 / bytes_per_augmentation)
        return max(self.test_time_augmentations, min(self.views, max_count))

    def resolve_precision(self, device: str) -> str:
        """Return the Keras dtype policy for `device`, which is `cpu` or `gpu`."""
        if self.precision not in ("auto", "fastest"):
            return self.precision
        if device == "gpu":
            return "mixed_float16" if has_fast_float16() else "float32"
        trains_all_layers = self.fine_tune and not self.frozen_through
        if self.precision == "fastest" and trains_all_layers and has_fast_bfloat16():
            return "mixed_bfloat16"
        return "float32"

    def select_epoch_count(self, losses: list[float]) -> int:
        """Return the epoch count with the lowest validation loss, or the last if not `patience`."""
        return losses.index(min(losses)) + 1 if self.patience else len(losses)

    def should_stop_early(self, losses: list[float], maps_per_epoch: int) -> bool:
        """Return whether the validation `losses`, one per epoch, have stopped improving."""
        if self.patience is None:
            return False
        window = min(self.patience, max(2, -(-self.patience_maps // maps_per_epoch)))
        return (
            len(losses) > window
            and min(losses[:-window]) - min(losses[-window:]) <= self.least_gain
        )


class SearchRange(Settings):
    """A closed interval that is sampled uniformly, or log-uniformly with `log`."""

    low: float = Field(ge=0)
    high: float
    log: bool = False

    @property
    def midpoint(self) -> float:
        return (self.low * self.high) ** 0.5 if self.log else (self.low + self.high) / 2

    def list_grid(self, count: int) -> list[float]:
        """Return `count` evenly spaced values, from `low` to `high`."""
        return (np.geomspace if self.log else np.linspace)(self.low, self.high, count).tolist()

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        if self.high < self.low or (self.log and self.low == 0):
            raise ValueError(
                "expected low ≤ high, and low > 0 if log is true; "
                f"received low={self.low:g}, high={self.high:g}"
            )
        return self


class Hyperparameters(Settings):
    """The values of one trial. None of them changes the compiled graph, so trials share one."""

    learning_rate: float = Field(gt=0)
    head_penalty: float = Field(gt=0)
    label_smoothing: float = Field(ge=0, lt=1)


class SearchSpace(Settings):
    learning_rate: float | SearchRange = Field(
        SearchRange(low=1e-6, high=1e-4, log=True), description="Constant after the warm-up."
    )
    head_penalty: float | SearchRange = Field(
        SearchRange(low=10, high=3000, log=True),
        description="L2 penalty of the logistic regression.",
    )
    label_smoothing: float | SearchRange = Field(
        SearchRange(low=0, high=0.1),
        description="The fraction of each target spread over all classes.",
    )

    @model_validator(mode="after")
    def _validate_bounds(self) -> Self:
        for bound in ("low", "high"):
            Hyperparameters.model_validate(
                {name: getattr(value, bound, value) for name, value in self}
            )
        return self

    def restrict_to_head(self) -> Self:
        """Fix the hyperparameters that only fine-tuning uses, so that no trial varies them."""
        names = ("learning_rate", "label_smoothing")
        return self.model_copy(
            update={
                name: getattr(value, "midpoint", value) for name, value in self if name in names
            }
        )


class TuneSettings(Settings):
    trials: int = Field(12, ge=1, description="Optuna trials, each over all folds unless pruned.")
    seed: int = Field(0, ge=0, description="Seeds Optuna's sampler.")
    space: SearchSpace = Field(
        SearchSpace(), description="Per hyperparameter, a number or a range `{low, high, log}`."
    )
    networks: tuple[str, ...] | None = Field(
        None, min_length=1, description="The networks to search; `null` is `classifier.network`."
    )
    inputs: tuple[InputKind, ...] | None = Field(
        None, min_length=1, description="The inputs to search; `null` is `classifier.input`."
    )
    reference: bool = Field(
        False, description="Also tune Inception-V1 on vessel maps, to report it beside the winner."
    )
    reference_learning_rates: int | None = Field(
        None,
        ge=2,
        description="The reference tunes `head_penalty` frozen, then tries this many learning "
        "rates on one fold; `null` fine-tunes it in every trial.",
    )
    reference_patients: int | None = Field(
        None,
        ge=1,
        description="The reference is validated on the fewest folds, at least two, that hold this "
        "many infants of each class; `null` is all folds.",
    )
    inception_weights: str = Field(
        "auto", description="Inception-V1's initial weights, if `classifier.network` is another."
    )


def list_candidates(classifier: ClassifierSettings, tune: TuneSettings) -> list[ClassifierSettings]:
    """Return the settings of each distinct pair of a network and an input that `tune` searches."""
    return [
        _replace_network(classifier, tune, network).model_copy(update={"input": input_kind})
        for network in dict.fromkeys(tune.networks or [classifier.network])
        for input_kind in dict.fromkeys(tune.inputs or [classifier.input])
    ]


def get_reference(classifier: ClassifierSettings, tune: TuneSettings) -> ClassifierSettings | None:
    """Return fine-tuned Inception-V1 on vessel maps, unless it is disabled or the only candidate.

    As a baseline it has one-hot labels, an unconstrained last layer, and at most the mirror image
    as test-time augmentation.
    """
    inception = _replace_network(classifier, tune, INCEPTION).model_copy(
        update={"input": "vessels", "input_size": INPUT_SIZE, "fine_tune": True}
    )
    if not tune.reference or list_candidates(classifier, tune) == [inception]:
        return None
    count = min(2, classifier.test_time_augmentations)
    return inception.model_copy(
        update={"ordinal": False, "soft_labels": False, "test_time_augmentations": count}
    )


def _replace_network(
    classifier: ClassifierSettings, tune: TuneSettings, network: str
) -> ClassifierSettings:
    """A layer's name and a weights file apply to one network. An ONNX file is Inception-V1's."""
    weights, frozen_through = classifier.weights, classifier.frozen_through
    file_owner = INCEPTION if weights.endswith(".onnx") else classifier.network
    if weights not in ("imagenet", "random") and network != file_owner:
        weights = tune.inception_weights if network == INCEPTION else "auto"
    if frozen_through and network != classifier.network:
        frozen_through = "auto"
    return classifier.model_copy(
        update={"network": network, "weights": weights, "frozen_through": frozen_through}
    )
