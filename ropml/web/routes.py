"""The review app's addresses. A blind review has none of the routes that use the model."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from threading import Thread
from typing import Annotated, Any

import fastapi
from fastapi import APIRouter, Body, FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import FileResponse, JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from ropml.files import format_csv
from ropml.images.limits import MAX_BYTES
from ropml.web import explanations
from ropml.web.catalogue import Catalogue
from ropml.web.gallery import GalleryQuery
from ropml.web.grading import GradingService
from ropml.web.request_bodies import receive_upload
from ropml.web.review import Review
from ropml.web.server import create_local_app

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_CARD_COUNT = 200
MAX_NOTE_LENGTH = 2000


class NewDecision(BaseModel):
    """The arguments of `Review.add_decision`."""

    key: str
    label: str
    note: str = Field(default="", max_length=MAX_NOTE_LENGTH)
    previous_id: int | None


def create_review_app(
    catalogue: Catalogue, reviewer: str, service: GradingService | None = None
) -> FastAPI:
    """Serve `catalogue` at /, and its blind version at /blind/."""
    app, review = create_local_app(openapi_url=None), Review(catalogue, reviewer, service)
    Thread(target=review.preload_thumbnails).start()
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))
    app.include_router(_create_review_router(lambda: review))
    load_blind_review = cache(lambda: Review(catalogue.remove_results(), reviewer))
    app.include_router(_create_review_router(load_blind_review), prefix="/blind")
    if not review.is_blind:
        app.include_router(_create_model_router(review), prefix="/api")
    return app


def _create_review_router(get_review: Callable[[], Review]) -> APIRouter:
    router = APIRouter()

    @router.get("/")
    def get_page() -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @router.get("/api/review")
    def describe_review() -> Response:
        return JSONResponse(get_review().describe_review())

    @router.post("/api/keys")
    def select_keys(query: GalleryQuery) -> Response:
        return JSONResponse(get_review().select_keys(query))

    @router.post("/api/cards")
    def list_cards(
        keys: Annotated[list[str], Body(max_length=MAX_CARD_COUNT)],
        sort: Annotated[str | None, Body()] = None,
    ) -> Response:
        return JSONResponse(get_review().list_cards(keys, sort))

    @router.get("/api/photos/{key}")
    def describe_photo(key: str) -> Response:
        review = get_review()
        return JSONResponse({"row": review.get_row(key), "decisions": review.list_decisions(key)})

    @router.get("/api/photos/{key}/image")
    def get_image(key: str) -> Response:
        return Response(get_review().render_photo(key), media_type="image/png")

    @router.get("/api/photos/{key}/thumbnail")
    def get_thumbnail(key: str) -> Response:
        return Response(get_review().render_thumbnail(key), media_type="image/jpeg")

    @router.post("/api/decisions")
    def add_decision(decision: NewDecision) -> dict[str, int]:
        return {"decision_id": get_review().add_decision(**dict(decision))}

    @router.post("/api/decisions/{decision_id}/undo")
    def undo_decision(decision_id: int) -> dict[str, str]:
        return {"key": get_review().store.undo_decision(decision_id)}

    @router.get("/api/decisions.csv")
    def export_decisions() -> Response:
        text = format_csv(get_review().export_decisions())
        return Response(text.encode("utf-8-sig"), media_type="text/csv")

    return router


def _create_model_router(review: Review) -> APIRouter:
    router = APIRouter()

    @router.get("/photos/{key}/vessels")
    def get_vessels(key: str) -> dict[str, Any]:
        return explanations.build_vessel_overlay(review, key)

    @router.get("/photos/{key}/landmarks")
    def get_landmarks(key: str) -> dict[str, Any]:
        return explanations.build_landmarks(review, key)

    @router.get("/photos/{key}/sensitivity")
    def get_sensitivity(key: str, concept: str | None = None) -> dict[str, Any]:
        return explanations.build_sensitivity_overlay(review, key, concept)

    @router.get("/photos/{key}/opinion")
    def get_opinion(key: str) -> dict[str, Any]:
        return explanations.build_opinion(review, key)

    @router.get("/photos/{key}/edit")
    def get_edit(key: str, width: float = 1, curvature: float = 1) -> dict[str, Any]:
        return explanations.build_edit(review, key, width, curvature)

    @router.get("/neighbours/{image_id}")
    def get_neighbour(image_id: Annotated[str, fastapi.Path(pattern="^[0-9a-f]{16}$")]) -> Response:
        return Response(explanations.render_neighbour(review, image_id), media_type="image/jpeg")

    @router.post("/photos")
    async def add_photo(
        request: Request, name: str, allow_out_of_distribution: bool = False
    ) -> dict[str, Any]:
        content = (await receive_upload(request, MAX_BYTES)).photo
        return await run_in_threadpool(review.add_photo, content, name, allow_out_of_distribution)

    return router
