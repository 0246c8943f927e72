"""The logged MLflow model: returns `ropml predict`'s table for paths, arrays or uploads."""

import os
import re
from base64 import b64decode
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ropml.api.notices import list_model_notices
from ropml.classifier.saved import read_model_card
from ropml.errors import InputError
from ropml.images import ImageSource, read_mask, read_photo
from ropml.inference.distribution import add_override_warnings
from ropml.runtime.process import prepare_environment
from ropml.study import paths

IMAGE_TYPES = (str, os.PathLike, np.ndarray, bytes)
# MLflow sets the first in its HTTP server, and the second wherever it writes the result as JSON.
HTTP_SERVER_VARIABLE = "__pyfunc_model_path__"
JSON_OUTPUT_VARIABLE = "_MLFLOW_IS_IN_SERVING_ENVIRONMENT"
MIN_BASE64_LENGTH = 64  # a shorter string is reported as a missing file
MAX_PATH_LENGTH = 4096


class PyfuncModel:
    """The object behind `mlflow.pyfunc.load_model`. `study` contains the model's files."""

    def __init__(self, study: Path) -> None:
        prepare_environment()
        from ropml.inference.predictor import Predictor
        from ropml.inference.warm_up import warm_up_predictor

        self.uses_masks = read_model_card(study / paths.CLASSIFIER).uses_masks
        self.predictor = Predictor(study, self.uses_masks)
        if HTTP_SERVER_VARIABLE in os.environ:
            warm_up_predictor(self.predictor)  # a first prediction could exceed the timeout

    def predict(self, photos: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        """Classify and explain photographs.

        Args:
            photos: One image, a list, or a table with the column `image`, and with `mask` if the
                study was trained on masks. An image is a path, a uint8 array of shape
                (height, width, 3), or a file's content as bytes or base64.
            params: With `allow_out_of_distribution` true, photographs that are unlike the training
                set are graded too, and get a `warning`.

        Returns:
            A row for each photograph, in order. A row with a `problem` has no class.

        Raises:
            InputError: If `photos` has another type, or `mask` is missing or unexpected.
        """
        inputs, card = build_input_table(photos), self.predictor.card
        if ("mask" in inputs) != self.uses_masks:
            raise InputError(
                f"The column `mask` is {'required' if self.uses_masks else 'not accepted'}: the "
                f"classifier was {'' if self.uses_masks else 'not '}trained on your own masks, and "
                "is valid only for the kind of vessel map used in training."
            )
        records = inputs.to_dict("records")
        override = bool(params and params.get("allow_out_of_distribution"))
        rows = [self._predict_row(item["image"], item.get("mask"), override) for item in records]
        table = add_override_warnings(pd.DataFrame(rows, index=inputs.index))
        required_columns = ["problem", "predicted", *(f"p_{name}" for name in card.classes)]
        table = table.reindex(columns=list(dict.fromkeys([*required_columns, *table]))).assign(
            trained_on=card.trained_on,
            notice=" ".join(list_model_notices(card.trained_on)),
        )
        if os.getenv(JSON_OUTPUT_VARIABLE) == "true":  # JSON has null, but no NaN or infinity
            return table.astype(object).mask(table.isna() | table.isin([np.inf, -np.inf]), None)
        return table

    def _predict_row(
        self, image: Any, mask: Any, allow_out_of_distribution: bool
    ) -> dict[str, Any]:
        try:
            source = resolve_source(image)
            photo = read_photo(source)
            has_mask = isinstance(mask, IMAGE_TYPES)
            vessels = read_mask(resolve_source(mask)) if has_mask else None
        except InputError as error:
            return {"problem": f"unreadable: {error}"}
        file_name = source.name if isinstance(source, Path) else ""
        return self.predictor.predict_case(
            photo, vessels, file_name=file_name, allow_out_of_distribution=allow_out_of_distribution
        ).to_row()


def build_input_table(photos: Any) -> pd.DataFrame:
    """Return a table with one of `IMAGE_TYPES` in each row of the column `image`."""
    if isinstance(photos, pd.DataFrame):
        table = photos
    elif isinstance(photos, dict):
        table = pd.DataFrame({name: _build_column(values) for name, values in photos.items()})
    else:
        column = _build_column(photos)
        has_records = len(column) and all(isinstance(row, dict) for row in column)
        table = pd.DataFrame(column.tolist() if has_records else column)
    table = table.map(_unwrap_value)
    if table.shape[1] == 1:
        table = table.set_axis(["image"], axis="columns")
    if "image" not in table or not all(isinstance(image, IMAGE_TYPES) for image in table["image"]):
        raise InputError(
            "Expected photographs as paths or RGB arrays, or as file contents in bytes or base64: "
            "a single one, a list, or a table with the column `image`."
        )
    return table


def resolve_source(image: ImageSource | bytes) -> np.ndarray | bytes | Path:
    """Return the pixels, the file content or the path that `image` denotes.

    Raises:
        InputError: For a path in a request to MLflow's HTTP server, whether or not it exists.
    """
    if isinstance(image, np.ndarray | bytes):
        return image
    is_remote = HTTP_SERVER_VARIABLE in os.environ
    # Path.is_file raises on a name as long as an upload.
    is_local_file = not is_remote and os.path.isfile(image)  # noqa: PTH113
    if isinstance(image, str) and len(image) >= MIN_BASE64_LENGTH and not is_local_file:
        with suppress(ValueError):
            return b64decode(re.sub(r"\Adata:[\w/+.-]*;base64,|\s", "", image), validate=True)
    # The length limit prevents a corrupt upload from being echoed as a file name.
    if is_remote or len(os.fspath(image)) > MAX_PATH_LENGTH:
        raise InputError("Expected the base64 of an image file. A server reads no paths.")
    return Path(image)


def _build_column(values: Any) -> pd.Series:
    """Return one image, or a collection of them, as a column."""
    if isinstance(values := _unwrap_value(values), pd.Series | dict):
        return pd.Series(values)
    is_one_array = isinstance(values, np.ndarray) and values.dtype.kind in "uif" and values.ndim < 4
    if is_one_array or isinstance(values, str | bytes) or not isinstance(values, Iterable):
        values = [values]
    return pd.Series(list(values), dtype=object)


def _unwrap_value(value: Any) -> Any:
    """MLflow parses a JSON string as an array without dimensions."""
    return value.item() if isinstance(value, np.ndarray) and value.ndim == 0 else value


def _load_pyfunc(study: str) -> PyfuncModel:
    return PyfuncModel(Path(study))
