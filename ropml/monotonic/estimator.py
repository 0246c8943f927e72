"""The monotonic network as a scikit-learn estimator."""

from collections.abc import Mapping, Sequence
from itertools import islice
from numbers import Integral, Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted, check_random_state

from ropml.errors import InputError
from ropml.monotonic import inputs
from ropml.monotonic.cases import Cases
from ropml.monotonic.coding import AgainstRest, Ordinal, choose_coding
from ropml.monotonic.explanations import Explanation, describe_features
from ropml.monotonic.neighbours import EmbeddingSpace
from ropml.monotonic.network import Weights, initialise_weights, run_ensemble, stack_members
from ropml.monotonic.rules import Bounds, build_rules, compute_narrow_bounds, compute_widest_bounds
from ropml.monotonic.serialization import EstimatorState, read_state, write_state

if TYPE_CHECKING:
    from ropml.monotonic.training import MonotonicTrainingJob


class MonotonicClassifier(ClassifierMixin, BaseEstimator):
    """A neural network classifier whose output is monotonic in selected features.

    Features need no scaling. As everywhere in scikit-learn, `classes_` and the columns of
    `predict_proba` are sorted, regardless of `ordered`.

    Args:
        monotonic_cst: 1 for each increasing feature and -1 for each decreasing one, by column name
            or as a list with 0 for the unconstrained ones. An increasing feature favours the
            higher class.
        ordered: The classes from lowest to highest, or True for their sorted order. If None or
            False, two classes are in sorted order, and more are classified one-vs-rest. If None or
            True, an ordered categorical `y` supplies the order.
        monotonic_layers: Hidden layers for the constrained features, from 1 to 3.
        free_layers: Hidden layers for the unconstrained features, from 1 to 3.
        merged_layers: Hidden layers after the two streams are concatenated, from 1 to 3.
        width: Tanh units per layer.
        penalty: L2 penalty on the kernels' distance from their initial values, relative to the
            loss summed over rows.
        steps: Number of full-batch Adam steps.
        ensemble_size: Number of networks, which differ in their initial weights. Their log-odds
            are averaged, and explanations describe that average.
        random_state: Seed of the initial weights.

    Attributes:
        classes_: The sorted class labels, of shape (class_count,).
        directions_: Each feature's constraint, 1, -1 or 0, of shape (feature_count,).
        cases_: The training rows, which explanations refer to.
        coding_: The mapping between classes and the network's outputs.
        weights_: The trained arrays, by name. An ensemble's have a leading member axis.

    Examples:
        >>> import pandas as pd
        >>> X = pd.DataFrame({"bend": range(20)})
        >>> net = MonotonicClassifier({"bend": 1}).fit(X, ["normal"] * 10 + ["plus"] * 10)
        >>> print(net.explain(pd.DataFrame({"bend": [15]}))[0].rule.conditions[0])
        bend at least 10
    """

    classes_: np.ndarray
    directions_: np.ndarray
    cases_: Cases
    coding_: Ordinal | AgainstRest
    weights_: Weights
    ensemble_size: int = 1  # for pickles that lack it

    def __init__(
        self,
        monotonic_cst: Mapping[str, int] | Sequence[int] | None = None,
        *,
        ordered: Sequence[Any] | bool | None = None,
        monotonic_layers: int = 1,
        free_layers: int = 1,
        merged_layers: int = 1,
        width: int = 16,
        penalty: float = 4.0,
        steps: int = 200,
        ensemble_size: int = 1,
        random_state: Any = 0,
    ) -> None:
        self.monotonic_cst = monotonic_cst
        self.ordered = ordered
        self.monotonic_layers = monotonic_layers
        self.free_layers = free_layers
        self.merged_layers = merged_layers
        self.width = width
        self.penalty = penalty
        self.steps = steps
        self.ensemble_size = ensemble_size
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Train the network, and store the training rows for `explain`.

        Args:
            X: Finite numeric features, of shape (row_count, feature_count).
            y: Class labels, of shape (row_count,).
            groups: Each row's group, such as its patient, of shape (row_count,). `explain` never
                compares a row with its own group.

        Returns:
            The fitted estimator.

        Raises:
            InputError: A hyperparameter or an argument is invalid, or `y` has only one class.
        """
        fit_together([self], [(X, y, groups)])
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Predict the most probable class.

        Args:
            X: Shape (row_count, feature_count), with the columns passed to `fit`.

        Returns:
            Class labels, of shape (row_count,).

        Raises:
            InputError: `X` has other columns, or a non-numeric or non-finite value.
        """
        class_indices = self.predict_proba(X).argmax(axis=1)
        return self.classes_[class_indices]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            X: Shape (row_count, feature_count), with the columns passed to `fit`.

        Returns:
            Probabilities of shape (row_count, class_count), in the order of `classes_`.

        Raises:
            InputError: `X` has other columns, or a non-numeric or non-finite value.
        """
        logits = self.rising_scores(X)
        return self.coding_.compute_probabilities(logits)

    def rising_scores(self, X: Any) -> np.ndarray:
        """Compute the log-odds to which the monotonic constraints apply.

        Args:
            X: Shape (row_count, feature_count), with the columns passed to `fit`.

        Returns:
            For ordered classes, shape (row_count, class_count - 1), the log-odds of at least the
            second class, at least the third, and so on. Otherwise shape (row_count, class_count):
            each class's one-vs-rest log-odds, times its entry in `coding_.signs`.

        Raises:
            InputError: `X` has other columns, or a non-numeric or non-finite value.
        """
        check_is_fitted(self, "weights_")
        return self._run_network(inputs.read_features(self, X, reset=False))[1]

    def explain(
        self,
        X: Any,
        groups: Any = None,
        depth: float = 0.95,
        *,
        broaden: bool = True,
        names: Mapping[str, str] | None = None,
        units: Mapping[str, str] | None = None,
    ) -> list[Explanation]:
        """Explain each row's prediction by a rule, a similar case and an opponent.

        Args:
            X: Shape (row_count, feature_count), with the columns passed to `fit`.
            groups: Each row's group, of shape (row_count,). Training cases of that group are
                neither shown nor counted. If None, a row with a training row's index label and
                values takes that row's group, and any other row is treated as a new patient's.
            depth: The fraction of the total feature impact that an explanation keeps, in (0, 1].
            broaden: Whether to extend conditions on monotonic features as far as the prediction
                is unchanged, and drop conditions that exclude no case of another predicted class.
                False gives the rule of Silva et al., which often covers no training case.
            names: Display names by column, for the explanation texts.
            units: Units by column, for the explanation texts.

        Returns:
            One explanation per row of `X`.

        Raises:
            InputError: `X`, `groups` or `depth` is invalid, or `groups` is passed to a model that
                was fitted without groups.
        """
        check_is_fitted(self, "weights_")
        if not 0 < depth <= 1:
            raise InputError(
                f"`depth` must be a fraction in (0, 1], such as 0.95; received {depth}."
            )
        values = inputs.read_features(self, X, reset=False)
        groups = inputs.read_groups(groups, len(values))
        cases = self.cases_
        features = describe_features(cases, names or {}, units or {})
        case_predictions = self._compute_probabilities(cases.values).argmax(axis=1)
        space = EmbeddingSpace(cases, lambda x: self._run_network(x)[0], case_predictions)
        explanations: list[Explanation] = []
        index = inputs.get_row_labels(X, len(values))
        for x, other_group_mask in cases.iterate_batches(values, groups, index):
            probabilities = self._compute_probabilities(x)
            predicted = probabilities.argmax(axis=1)
            arguments = (features, x, predicted, other_group_mask)
            other_class_mask = (
                other_group_mask & (case_predictions != predicted[:, None]) if broaden else None
            )
            bounds = self._compute_bounds(x, predicted, depth, broaden)
            explanations += map(
                Explanation,
                (cases.classes[label] for label in predicted),
                probabilities.max(axis=1).tolist(),
                build_rules(cases, *arguments, bounds, other_class_mask),
                space.find_neighbours(*arguments, depth, is_opponent=False),
                space.find_neighbours(*arguments, depth, is_opponent=True),
            )
        return explanations

    def save(self, path: Path | str) -> None:
        """Write the fitted estimator to one JSON file.

        The file contains the training rows, which `explain` needs, with their index and groups.
        Keep it as private as the training table.

        Args:
            path: The output file.

        Raises:
            sklearn.exceptions.NotFittedError: The estimator has not been fitted.
        """
        check_is_fitted(self, "weights_")
        cases, coding = self.cases_, self.coding_
        state = EstimatorState(
            settings=self.get_params(),
            columns=getattr(self, "feature_names_in_", None),
            weights=self.weights_,
            index=cases.index,
            groups=cases.groups,
            labels=self.classes_[cases.labels],
            order=self.classes_[coding.ranks.argsort()] if isinstance(coding, Ordinal) else None,
            values=cases.values,
        )
        write_state(state, Path(path))

    @classmethod
    def load(cls, path: Path | str) -> Self:
        """Read an estimator written by `save`. This does not import Keras.

        Args:
            path: The JSON file.

        Returns:
            The fitted estimator.

        Raises:
            InputError: The file is corrupt or has another format version.
        """
        try:
            state = read_state(Path(path))
            estimator = cls(**state.settings)
            X = pd.DataFrame(state.values, state.index, state.columns)
            estimator._set_training_data(X, state.labels, state.groups, state.order)
            estimator._set_weights(state.weights)
            estimator.rising_scores(X[:1])  # verifies the weights' names and shapes
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is damaged, or needs a newer ropml ({error!r}).") from error
        return estimator

    def _run_network(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the last hidden layer and logits for unscaled `values` (..., feature_count)."""
        x = self._transform_features(values.reshape(-1, values.shape[-1]))
        hidden, logits = run_ensemble(self.weights_, x)
        return hidden.reshape(*values.shape[:-1], -1), logits.reshape(*values.shape[:-1], -1)

    def _compute_probabilities(self, values: np.ndarray) -> np.ndarray:
        return self.coding_.compute_probabilities(self._run_network(values)[1])

    def _compute_bounds(
        self, x: np.ndarray, predicted: np.ndarray, depth: float, broaden: bool
    ) -> Bounds:
        coding = self.coding_
        low, high, importances = compute_narrow_bounds(
            self.cases_,
            x,
            predicted,
            lambda x: coding.compute_log_odds(self._run_network(x)[1]),
            depth,
        )
        # Features that each move to their own optimum would jointly overshoot an intermediate
        # class, so such a class always gets the joint bounds.
        if (
            isinstance(coding, Ordinal)
            and (rows := coding.is_intermediate[predicted] | broaden).any()
        ):
            cells = np.ix_(rows, self.directions_ != 0)
            bounds = compute_widest_bounds(
                self.cases_, x[rows], self.directions_, self._compute_probabilities
            )
            low[cells], high[cells] = (bound[:, self.directions_ != 0] for bound in bounds)
        return low, high, importances

    def _transform_features(self, values: np.ndarray) -> np.ndarray:
        """Scale `values`, and negate the decreasing features."""
        return self.cases_.scale_values(values) * np.where(self.directions_ < 0, -1, 1)

    def _set_training_data(self, X: Any, y: Any, groups: Any, ordered: Any) -> None:
        """Validate the hyperparameters and data, and set every fitted attribute but `weights_`."""
        self.__dict__.pop("weights_", None)  # a failed refit must not leave stale weights
        for name, value in self.get_params().items():
            maximum = 3 if name.endswith("_layers") else 100_000
            is_count = name in ("width", "steps", "ensemble_size") or name.endswith("_layers")
            if is_count and not (isinstance(value, Integral) and 1 <= int(value) <= maximum):
                raise InputError(
                    f"`{name}` must be an integer from 1 to {maximum}; received {value!r}."
                )
        if not (isinstance(self.penalty, Real) and 0 <= self.penalty < np.inf):
            raise InputError(
                f"`penalty` must be a finite, non-negative number; received {self.penalty!r}."
            )
        values = inputs.read_features(self, X, reset=True).copy()
        self.classes_, labels = np.unique(inputs.read_labels(y, len(values)), return_inverse=True)
        columns, classes = inputs.get_column_names(self), self.classes_.tolist()
        self.directions_ = inputs.read_directions(self.monotonic_cst, columns)
        index = inputs.get_row_labels(X, len(values))
        groups = inputs.read_groups(groups, len(values))
        self.cases_ = Cases(columns, classes, values, labels, index, groups)
        trend = self.cases_.scale_values(values) @ self.directions_
        ordered = inputs.read_order(y, ordered)
        self.coding_ = choose_coding(classes, ordered, labels, trend)
        if ordered is None or ordered is False:
            inputs.warn_if_reversed(classes, labels, trend)

    def _create_training_jobs(self) -> list["MonotonicTrainingJob"]:
        from ropml.monotonic.training import MonotonicTrainingJob

        targets = self.coding_.encode_targets(self.cases_.labels)
        rng = check_random_state(self.random_state)
        members = [
            initialise_weights(
                self.directions_ != 0,
                (self.monotonic_layers, self.free_layers, self.merged_layers),
                self.width,
                1 if isinstance(self.coding_, Ordinal) else targets.shape[1],
                targets.mean(axis=0),
                rng,
            )
            for _ in range(self.ensemble_size)
        ]
        x = self._transform_features(self.cases_.values)
        return [
            MonotonicTrainingJob(weights, x, targets, self.penalty, self.steps)
            for weights in members
        ]

    def _set_weights(self, weights: Weights) -> None:
        # With one score and non-increasing biases, cumulative probabilities cannot cross.
        if isinstance(self.coding_, Ordinal):
            weights["output_bias"] = np.minimum.accumulate(weights["output_bias"], axis=-1)
        self.weights_ = weights


def fit_together(
    estimators: Sequence[MonotonicClassifier], data: Sequence[tuple[Any, Any, Any]]
) -> None:
    """Fit several estimators in place, in one compiled training loop.

    Args:
        estimators: The estimators, which may have different hyperparameters.
        data: For each estimator, the arguments (X, y, groups) of its `fit`. `groups` may be None.

    Raises:
        InputError: An estimator's hyperparameters or data are invalid.
        ValueError: `estimators` and `data` differ in length.
    """
    for estimator, arguments in zip(estimators, data, strict=True):
        estimator._set_training_data(*arguments, estimator.ordered)
    from ropml.monotonic.training import train_networks

    jobs = [job for estimator in estimators for job in estimator._create_training_jobs()]
    members = iter(train_networks(jobs))
    for estimator in estimators:
        estimator._set_weights(stack_members(list(islice(members, estimator.ensemble_size))))
