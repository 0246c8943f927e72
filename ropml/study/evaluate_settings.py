"""The `evaluate` section of params.yaml. The `cohort` stage reads it too, for the protocol."""

from pydantic import Field

from ropml.cohort.splits import EvaluationProtocol
from ropml.settings import Settings


class ClassifierEvaluateSettings(Settings):
    protocol: EvaluationProtocol = Field(
        "holdout",
        description="`holdout` scores one test set; `cross_validation` scores every infant.",
    )
    by: tuple[str, ...] | None = Field(
        None,
        description="Subgroup columns, or bands as in GA<28<32; `null` is any camera column.",
    )
    sensitivity: float = Field(
        0.95,
        ge=0.5,
        lt=1,
        description="The sensitivity that the screening thresholds are chosen for.",
    )
    coverage: float = Field(
        0.9,
        ge=0.5,
        lt=1,
        description="How often, in each class, the outcome must be right or `uncertain, refer`.",
    )
    kappa_margin: float = Field(
        0.1,
        gt=0,
        lt=1,
        description="The non-inferiority margin against the graders. Set it before the first run.",
    )
    gestational_age: str | None = Field(
        None, description="The baseline's column of gestational age; `null` finds it by its header."
    )
    birth_weight: str | None = Field(
        None, description="The baseline's column of birth weight; `null` finds it by its header."
    )
