"""Receiving an upload within limits on size and time. No part of it is written to disk."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass

from fastapi import HTTPException, Request
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ropml.errors import InputError

FORM_MEDIA_TYPE = "multipart/form-data"
FORM_HINT = "Send the file `photo`, and `mask` if the model needs one, as in `-F photo=@eye.jpg`."


@dataclass(frozen=True)
class Upload:
    """The contents of a photograph's file and of its mask's. Only a form has a `file_name`."""

    photo: bytes
    mask: bytes | None = None
    file_name: str = ""


class InMemoryFormParser(MultiPartParser):
    spool_max_size = 0  # SpooledTemporaryFile then never rolls over to disk


def check_declared_size(request: Request, max_bytes: int) -> None:
    """Raise status 413 if `Content-Length` exceeds `max_bytes`."""
    _check_size(int(request.headers.get("content-length", 0)), max_bytes)


async def receive_upload(request: Request, max_bytes: int, timeout: float | None = None) -> Upload:
    """Receive a body that is an image file, or a form with the files `photo` and `mask`.

    Raises:
        HTTPException: 413 if the body exceeds `max_bytes`, and 408 after `timeout` seconds.
        InputError: If a form is malformed or has other fields.
    """
    check_declared_size(request, max_bytes)
    chunks = _stream_body(request, max_bytes)
    try:
        async with asyncio.timeout(timeout):
            if request.headers.get("content-type", "").lower().startswith(FORM_MEDIA_TYPE):
                return await _parse_form(request, chunks)
            return Upload(b"".join([chunk async for chunk in chunks]))
    except TimeoutError:
        raise HTTPException(408, f"The body did not arrive within {timeout} s.") from None


def _check_size(byte_count: int, max_bytes: int) -> None:
    if byte_count > max_bytes:
        raise HTTPException(413, f"The upload exceeds the limit of {max_bytes / 1e6:g} MB.")


async def _stream_body(request: Request, max_bytes: int) -> AsyncGenerator[bytes, None]:
    byte_count = 0
    async for chunk in request.stream():
        byte_count += len(chunk)
        _check_size(byte_count, max_bytes)  # a chunked body declares no length
        yield chunk


async def _parse_form(request: Request, chunks: AsyncGenerator[bytes, None]) -> Upload:
    try:
        form = await InMemoryFormParser(request.headers, chunks, max_files=2, max_fields=0).parse()
    except MultiPartException as error:
        raise InputError(f"The form is invalid: {error.message} {FORM_HINT}") from error
    try:
        names = sorted(name for name, _ in form.multi_items())
        if names not in (["photo"], ["mask", "photo"]):
            raise InputError(f"The form has the files {names}. {FORM_HINT}")
        photo, mask = form["photo"], form.get("mask")
        assert isinstance(photo, UploadFile) and not isinstance(mask, str)  # by max_fields
        return Upload(photo.file.read(), mask.file.read() if mask else None, photo.filename or "")
    finally:
        await form.close()
