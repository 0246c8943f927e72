"""The HTTP API's parameters and responses. Their docstrings are the OpenAPI descriptions."""

from typing import Literal

from pydantic import BaseModel, ConfigDict


class Schema(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class GradeOptions(Schema, extra="forbid"):
    allow_out_of_distribution: bool = False
    """Also grade a photograph that is unlike the training set. `notices` then has a warning."""
    edits: bool = False
    """Add the explanation by vessel edits, which runs the networks many more times."""
    maps: bool = False
    """Add the vessel map and the sensitivity maps."""


class ErrorResponse(Schema):
    detail: str


class ModelStatus(Schema):
    """The model that the server has loaded."""

    id: str
    """A hash of its files, as in the column `model` of predictions.csv."""
    trained_on: str
    """`real`, `synthetic` or `semi-synthetic`."""
    stale_reason: str | None
    """What changed in the study after training, or null."""


class ModelResponse(Schema):
    model: ModelStatus
    notices: list[str]
    """Caveats to show with every result."""
    ropml_version: str
    classes: list[str]
    ordered: bool
    """Whether `classes` ascend in severity."""
    requires_mask: bool
    """Whether each photograph needs a vessel mask, since the study was trained on masks."""
    measure_units: dict[str, str]
    """Pixels are those of the working frame, in which the field of view is 640 pixels wide."""
    max_bytes: int
    """The largest request body."""
    max_queue_length: int
    queue_length: int


class Grade(Schema):
    predicted: str
    """The most probable class."""
    probabilities: dict[str, float]
    """Calibrated, by class."""
    flagged: dict[str, bool]
    """Whether each class's probability reaches its threshold."""
    severity: float | None
    """From 1 to 9. Null if the classes are unordered."""
    positive: dict[str, bool] | None = None
    """The screening decision, by endpoint. Null for a model without decision rules."""
    possible_classes: list[str] | None = None
    """The conformal prediction set. Null for a model without decision rules."""
    outcome: str | None = None
    """The only possible class, or `uncertain, refer`. Null for a model without decision rules."""


class Quality(Schema):
    quality_score: float
    """From 0 to 1."""
    shows_posterior_pole: bool
    distribution_distance: float | None
    """From the training set: above 1 is out of distribution. Null if it was not checked."""
    out_of_distribution: bool | None


class Disc(Schema):
    """The optic disc, in the working frame."""

    x: float
    y: float
    diameter: float


class Concept(Schema):
    name: str
    value: float | None
    """Null if it is undefined, or is a column of the grading sheet."""
    is_encoded: bool
    """Whether the network encodes the concept. If not, its sensitivities are unreliable."""
    is_out_of_range: bool
    """Whether `value` is beyond those of the training set."""
    sensitivities: dict[str, float] | None
    """By class, the change in its logit per unit step along the concept. Null without a vector."""
    sensitivity_maps: dict[str, list[list[float]]] | None
    """With `maps`: by class, a grid over the working frame that sums to its sensitivity.

    A fused model's measures add one constant to all cells, so subtract the mean for display.
    """


class TrainingCase(Schema):
    """A photograph of the training set."""

    id: str
    label: str
    sentence: str
    """Compares its measures with this photograph's."""


class Opinion(Schema):
    """The monotonic network's prediction, from the vessel measures alone."""

    predicted: str
    conditions: list[str]
    """The conditions on measures that support it."""
    rule: str | None = None
    """`conditions`, with counts of the training cases that meet them. Null if withheld."""
    similar: TrainingCase | None = None
    """The nearest training case with the same prediction. Null if withheld, or if there is none."""
    opponent: TrainingCase | None = None
    """The nearest training case with another prediction. Null likewise."""


class ClassChange(Schema):
    """The smallest edit found that changes the predicted class."""

    width_factor: float
    curvature_factor: float
    predicted: str
    probability: float


class Edits(Schema):
    """The classifier's responses to edits of this photograph's vessels."""

    score_classes: tuple[str, str | None]
    """A score is the log-odds of the first against the second, or if that is null, the rest."""
    score: float
    sham_score: float
    """After an edit with factors of 1, which is the baseline."""
    joint_score: float
    """After editing width and tortuosity to the medians of the reference class."""
    contributions: dict[str, float]
    """By measure, its part of `sham_score` minus `joint_score`."""
    quadrant_contributions: dict[str, float]
    """The score that is lost by the joint edit in one quadrant alone."""
    smallest_edit: ClassChange | None


class Explanation(Schema):
    concepts: list[Concept]
    percentiles: dict[str, float]
    """Of the major vessels' measures, among the training photographs of `reference_class`."""
    reference_class: str | None
    """Null if the percentiles are among all classes."""
    second_opinion: Opinion | None
    """Null if a measure that it needs is undefined."""
    edits: Edits | None
    """With `edits`, unless there is an `edit_problem`."""
    edit_problem: str | None


class GradeResponse(Schema):
    status: Literal["graded", "ungradable", "out_of_distribution"]
    problem: str | None
    """Why there is no grade, as in predictions.csv."""
    detail: str | None
    """`problem` in sentences."""
    notices: list[str]
    """Caveats to show with this result."""
    model: ModelStatus
    id: str
    """A hash of the photograph's pixels."""
    grade: Grade | None
    quality: Quality
    disc: Disc | None
    measures: dict[str, float]
    """The defined vessel measures. `GET /v1/model` gives their units."""
    explanation: Explanation | None
    in_training_set: bool | None
    """Whether the model was trained on this photograph. Null if withheld, or without a grade."""
    vessel_map: str | None
    """With `maps`: a translucent PNG of the photograph's size, as a data URI."""
