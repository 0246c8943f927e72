"""Establish a model's preprocessing and class order from the labels, or name the missing option.

A wrongly preprocessed model often still ranks the photographs well, with log-odds of another scale.
So the input, the scaling and the class order are inferred only where the labels rule out every
alternative. The other settings have usual defaults, which hold unless the labels refute them.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace

import numpy as np
import pandas as pd

from ropml.errors import InputError
from ropml.inference.external_model.agreement import Agreement
from ropml.inference.external_model.preprocessing import (
    INTERPOLATIONS,
    VESSEL_MAP,
    Preprocessing,
    list_scalings,
)
from ropml.inference.external_model.settings import ModelSettings, format_option

INPUTS_BY_CHANNEL_COUNT = {1: ("grey", "green", VESSEL_MAP), 3: ("photo", VESSEL_MAP)}
CONVENTIONS = {
    "channel_order": ("rgb", "bgr"),
    "resize": ("stretch", "crop", "pad"),
    "interpolation": tuple(INTERPOLATIONS),
}
MAX_LISTED_CANDIDATES = 6
SKIP_HINT = "If the options are right, add --skip-label-check."

# Maps candidates to each one's logits for the labelled sample.
PredictCandidates = Callable[[Sequence[Preprocessing]], list[np.ndarray]]


@dataclass(frozen=True, eq=False)
class LabelCheck:
    """The established description of a model.

    Attributes:
        preprocessing: The selected preprocessing.
        outputs: The class of each of the model's outputs.
        candidates: A row per tested preprocessing, best first, with `auc`, `accuracy` and
            `selected`.
    """

    preprocessing: Preprocessing
    outputs: list[str]
    candidates: pd.DataFrame


class LabelChecker:
    """Compares candidate preprocessings on a labelled sample.

    Args:
        settings: What is known about the model.
        predict_candidates: Runs the model on the sample.
        sample: A row per photograph, with `label` and `patient`.
        classes: The labels' classes, in order.
    """

    def __init__(
        self,
        settings: ModelSettings,
        predict_candidates: PredictCandidates,
        sample: pd.DataFrame,
        classes: Sequence[str],
    ) -> None:
        self.settings, self.predict_candidates, self.sample = settings, predict_candidates, sample
        self.classes = [name for name in classes if name in set(sample["label"])]
        self.outputs = _match_outputs(settings.outputs, classes)
        self.agreements: dict[Preprocessing, Agreement] = {}
        self.logits: dict[Preprocessing, np.ndarray] = {}

    def check_model(self, channel_count: int, searches_alternatives: bool) -> LabelCheck:
        """Select the preprocessing and the class order.

        Args:
            channel_count: Of the model's input.
            searches_alternatives: Whether to also test other values of the known settings.

        Raises:
            InputError: The labels leave an unknown setting open, or contradict a known one.
        """
        settings = self.settings
        inputs, scalings = INPUTS_BY_CHANNEL_COUNT[channel_count], list_scalings(channel_count)
        if settings.input == "photo" and channel_count == 1:
            raise InputError(f"The model has 1 channel, so --input must be in {inputs}; got photo.")
        candidates = [
            self._apply_conventions(Preprocessing(input, scaling))
            for input in ([settings.input] if settings.input else inputs)
            for scaling in ([settings.scaling] if settings.scaling else scalings)
        ]
        if settings.skip_label_check or len(self.classes) < 2:
            return self._accept_unchecked(candidates)
        self._measure_candidates(candidates)
        selected = max(candidates, key=lambda candidate: self.agreements[candidate].score)
        self._raise_if_unresolved(selected, candidates)
        if searches_alternatives:
            self._raise_if_refuted(selected, {"input": inputs, "scaling": scalings})
        self._raise_if_order_is_unsupported(selected)
        order = np.argsort(self.agreements[selected].outputs)
        outputs = self.outputs or [self.classes[index] for index in order]
        return LabelCheck(selected, outputs, self._tabulate_candidates(selected))

    def _apply_conventions(self, candidate: Preprocessing) -> Preprocessing:
        defaults = {"channel_order": "bgr" if candidate.scaling == "caffe" else "rgb"}
        declared = {name: value for name in CONVENTIONS if (value := getattr(self.settings, name))}
        return replace(candidate, **defaults | declared)

    def _accept_unchecked(self, candidates: list[Preprocessing]) -> LabelCheck:
        missing = _list_differing_options(candidates) + ["--outputs"] * (not self.outputs)
        if missing:
            reason = "--skip-label-check" if len(self.classes) > 1 else "labels of only one class"
            raise InputError(f"With {reason}, nothing is inferred. Give {' and '.join(missing)}.")
        self._check_output_count(self.predict_candidates(candidates)[0])
        return LabelCheck(candidates[0], self.outputs, pd.DataFrame())

    def _check_output_count(self, logits: np.ndarray) -> None:
        names = self.outputs or self.classes
        if logits.shape[1] != len(names):
            raise InputError(
                f"The model has {logits.shape[1]} classes, but "
                f"{'--outputs has' if self.outputs else 'the labels have'} {len(names)}: "
                f"{', '.join(names)}. Name the model's classes in order with --outputs (two for a "
                "single output), and merge other grades into them, as in --grade pre-plus=normal."
            )

    def _measure_agreement(self, candidate: Preprocessing, class_names: list[str]) -> Agreement:
        return Agreement.measure(
            self.logits[candidate],
            self.sample["label"].map(self.classes.index).to_numpy(int),
            self.sample["patient"].to_numpy(),
            tuple(map(class_names.index, self.classes)) if class_names else None,
        )

    def _measure_candidates(self, candidates: Sequence[Preprocessing]) -> None:
        for candidate, logits in zip(candidates, self.predict_candidates(candidates), strict=True):
            self._check_output_count(logits)
            self.logits[candidate] = logits
            self.agreements[candidate] = self._measure_agreement(candidate, self.outputs)

    def _raise_if_unresolved(
        self, selected: Preprocessing, candidates: list[Preprocessing]
    ) -> None:
        best = self.agreements[selected]
        if len(candidates) > 1 and not (best.is_accurate and best.exceeds_null_auc):
            options = _list_differing_options(candidates) + ["--outputs"] * (not self.outputs)
            raise InputError(
                "The model does not predict the labels well with any usual preprocessing. Give "
                f"{' and '.join(options)} as in its training, and check --outputs, "
                f"--channel-order and --resize.{self._format_candidates(candidates)}"
            )
        ties = [other for other in candidates if not best.rules_out(self.agreements[other])]
        if len(ties) > 1:
            raise InputError(
                "The labels do not determine the model's preprocessing. Give "
                f"{' and '.join(_list_differing_options(ties))} as in its training. These remain "
                f"possible, and give different log-odds:{self._format_candidates(ties)}"
            )

    def _raise_if_refuted(
        self, selected: Preprocessing, searched_values: dict[str, Sequence[str]]
    ) -> None:
        """Change one setting at a time."""
        alternatives = [
            self._apply_conventions(replace(selected, **{name: value}))
            for name, values in searched_values.items()
            for value in values
        ]
        if selected.input != VESSEL_MAP:  # a map is square and has no colour
            alternatives += [
                replace(selected, **{name: value})
                for name, values in CONVENTIONS.items()
                for value in values
                if name != "channel_order" or selected.input == "photo"
            ]
        alternatives = list(dict.fromkeys(alternatives))
        self._measure_candidates([other for other in alternatives if other not in self.agreements])
        better = [
            other
            for other in alternatives
            if self.agreements[other].is_accurate
            and self.agreements[other].is_better_than(self.agreements[selected])
        ]
        if better:
            options = " or ".join(_list_differing_options([selected, *better]))
            raise InputError(
                f"The model predicts the labels better with another {options}. Give the values "
                f"used in its training. {SKIP_HINT}{self._format_candidates([selected, *better])}"
            )

    def _raise_if_order_is_unsupported(self, selected: Preprocessing) -> None:
        agreement, best = self.agreements[selected], self._measure_agreement(selected, [])
        if self.outputs and best.is_better_than(agreement) and best.is_order_certain:
            ranked_classes = ", ".join(np.take(self.classes, np.argsort(best.outputs)))
            raise InputError(
                f"The labels contradict --outputs {','.join(self.outputs)}: the mean AUC is "
                f"{agreement.auc[0]:.2f}, and {best.auc[0]:.2f} in the order {ranked_classes}. "
                f"Check --outputs, --input and --grade. {SKIP_HINT}"
            )
        if not agreement.exceeds_null_auc:
            raise InputError(
                f"The model does not evidently predict the {len(self.sample)} labels better than "
                f"chance (mean AUC {agreement.auc[0]:.2f}). Check --input, --scaling and "
                f"--outputs. {SKIP_HINT}"
            )
        if not (self.outputs or (agreement.is_order_certain and agreement.is_accurate)):
            raise InputError(
                f"The labels do not determine the order of the model's classes (mean AUC "
                f"{agreement.auc[0]:.2f}, balanced accuracy {agreement.accuracy[0]:.2f}). Give "
                f"it, as in --outputs {','.join(self.classes)}."
            )

    def _format_candidates(self, candidates: Sequence[Preprocessing]) -> str:
        names = _list_differing_fields(candidates)
        ranked = sorted(candidates, key=lambda candidate: -self.agreements[candidate].score)
        return "".join(
            f"\n  AUC {self.agreements[candidate].auc[0]:.2f}, balanced accuracy "
            f"{self.agreements[candidate].accuracy[0]:.2f}: "
            + " ".join(f"{format_option(name)} {getattr(candidate, name)}" for name in names)
            for candidate in ranked[:MAX_LISTED_CANDIDATES]
        )

    def _tabulate_candidates(self, selected: Preprocessing) -> pd.DataFrame:
        ranked = sorted(self.agreements.items(), key=lambda item: -item[1].score)
        return pd.DataFrame(
            asdict(candidate)
            | {"auc": agreement.auc[0], "accuracy": agreement.accuracy[0]}
            | {"selected": candidate == selected}
            for candidate, agreement in ranked
        )


def _list_differing_fields(candidates: Sequence[Preprocessing]) -> list[str]:
    table = pd.DataFrame(map(asdict, candidates))
    # The scaling `caffe` implies its channel order.
    is_implied = (table["scaling"].eq("caffe") == table["channel_order"].eq("bgr")).all()
    table = table.drop(columns="channel_order") if is_implied else table
    return [name for name in table if table[name].nunique() > 1]


def _list_differing_options(candidates: Sequence[Preprocessing]) -> list[str]:
    return list(map(format_option, _list_differing_fields(candidates)))


def _match_outputs(outputs: Sequence[str], classes: Sequence[str]) -> list[str]:
    """Return `outputs` in the spelling of `classes`, every one of which they must include."""

    def get_key(name: str) -> str:
        return re.sub(r"(?<=\w)[-_ ](?=\w)", "", name.casefold())

    spellings = {get_key(name): name for name in classes}
    names = [name if name in classes else spellings.get(get_key(name), name) for name in outputs]
    if names and (len(set(names)) < len(names) or not set(classes) <= set(names)):
        raise InputError(
            f"The model's classes ({', '.join(outputs)}) must be distinct and include the labels' "
            f"({', '.join(classes)}). Correct --outputs, or map a grade with --grade GRADE=CLASS."
        )
    return names
