"""The addresses of `ropml serve`."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request

from ropml import __version__
from ropml.inference.warm_up import warm_up_predictor
from ropml.measures import STUDY_CATALOGUE
from ropml.web.api_responses import ResponseBuilder
from ropml.web.api_schemas import ErrorResponse, GradeOptions, GradeResponse, ModelResponse
from ropml.web.grading import GradingService
from ropml.web.request_bodies import FORM_MEDIA_TYPE, check_declared_size, receive_upload
from ropml.web.request_queue import RequestQueue
from ropml.web.server import create_local_app

RECEIVE_TIMEOUT = 60  # seconds, so that a stalled client leaves the queue
FILE_SCHEMA = {"type": "string", "format": "binary"}
FORM_SCHEMA = {
    "type": "object",
    "properties": {"photo": FILE_SCHEMA, "mask": FILE_SCHEMA},
    "required": ["photo"],
}
# Declared here, since FastAPI would read a body parameter before any limit is checked.
REQUEST_BODY = {
    "description": "An image file in any format that `ropml predict` reads, alone or in a form. "
    "A study that was trained on masks needs the form's `mask`.",
    "required": True,
    "content": {
        "application/octet-stream": {"schema": FILE_SCHEMA},
        FORM_MEDIA_TYPE: {"schema": FORM_SCHEMA},
    },
}
ERROR_DESCRIPTIONS = {
    400: "A file is unreadable or has too many pixels, or `mask` is missing or unexpected.",
    403: "The request is for another host, or from another site.",
    408: "The body arrived too slowly.",
    409: "The study changed after the server started.",
    413: "The body exceeds `max_bytes`.",
    503: "The queue is full.",
}
RETRY_HEADER = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}
# Their warnings about a damaged upload can quote its metadata.
UPLOAD_LOGGERS = ("tifffile", "pydicom", "python_multipart")


def create_api_app(
    service: GradingService,
    *,
    max_bytes: int,
    max_queue_length: int,
    includes_training_cases: bool,
    host_names: Sequence[str] = (),
) -> FastAPI:
    """Load and warm up the models of `service`, and return the app that serves them.

    Args:
        service: The study's models.
        max_bytes: The largest request body.
        max_queue_length: As in `RequestQueue`.
        includes_training_cases: As in `ResponseBuilder`.
        host_names: As in `create_local_app`.
    """
    app = create_local_app(host_names, title="ropml", version=__version__)
    queue, builder = (
        RequestQueue(max_queue_length),
        ResponseBuilder(service, includes_training_cases),
    )
    queue.executor.submit(warm_up_predictor, service.grader.predictor).result()
    for name in UPLOAD_LOGGERS:
        logging.getLogger(name).setLevel(logging.CRITICAL)
    error_responses: dict[int | str, dict[str, Any]] = {
        status: {"model": ErrorResponse, "description": description}
        for status, description in ERROR_DESCRIPTIONS.items()
    }
    error_responses[503]["headers"] = RETRY_HEADER

    @app.get("/v1/model", operation_id="describe_model")
    def describe_model() -> ModelResponse:
        """Describe the model and the server's limits. It does not wait in the queue."""
        status, card = builder.get_model_status(), service.card
        return ModelResponse(
            model=status,
            notices=builder.list_notices(status),
            ropml_version=__version__,
            classes=card.classes,
            ordered=card.ordered,
            requires_mask=service.uses_masks,
            measure_units={name: feature.unit for name, feature in STUDY_CATALOGUE.items()},
            max_bytes=max_bytes,
            max_queue_length=max_queue_length,
            queue_length=queue.length,
        )

    @app.post(
        "/v1/grade",
        operation_id="grade_photo",
        responses=error_responses,
        openapi_extra={"requestBody": REQUEST_BODY},
    )
    async def grade_photo(
        request: Request, options: Annotated[GradeOptions, Query()]
    ) -> GradeResponse:
        """Grade, measure and explain one photograph. An ungradable one also gets status 200."""
        check_declared_size(request, max_bytes)  # before a 503, since no retry could succeed
        with queue.admit_request():
            upload = await receive_upload(request, max_bytes, RECEIVE_TIMEOUT)
            return await queue.run_in_order(request, partial(builder.grade_upload, upload, options))

    return app
