"""Asking a store for ranges of a file. Where an answer shows which file it is of, that is passed on."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

import fsspec.asyn

Stamp = tuple[str, str]  # the name of a detail that changes with a file's content, and its value
Ranges = Sequence[tuple[int, int]]

SILENT_SECONDS = 30  # that an HTTP server may send nothing for
_READ_AHEAD = 1 << 16  # fsspec's own is 5 MiB for each range
_STAMPS = (
    "ETag etag generation Content-MD5 blob_id xet_hash mtime LastModified Last-Modified last_modified modify"
    " modificationTime created"
).split()


class Answer(NamedTuple):
    data: bytes
    size: int | None = None  # of the whole file
    stamps: Mapping[str, str] = {}
    is_range: bool = True  # or else the server says that this is all of it


def stamps_of(info: Mapping[str, Any]) -> dict[str, str]:
    """The best comes first. A store may give one time as a number in a listing, and as a date elsewhere."""
    found = {key: info[key] for key in _STAMPS if info.get(key)}
    if info.get("lfs"):  # the Hub's downloads of a large file show this, and not the id of its pointer
        found["blob_id"] = info["lfs"]["sha256"]
    return {key: str(value.timestamp() if isinstance(value, datetime) else value) for key, value in found.items()}


def _answer(start: int, data: bytes, is_range: bool, content_range: str | None, stamps: Mapping[str, str]) -> Answer:
    if not is_range:
        return Answer(data, len(data), stamps, False)
    said = re.fullmatch(r"bytes[ =](\d+)-\d+/(?:(\d+)|\*)", content_range or "")
    if said and int(said[1]) != start:
        raise ConnectionError("the server sent another range than was asked for")
    return Answer(data, int(said[2]) if said and said[2] else None, stamps)


async def _from_http(fs: Any, url: str, start: int, end: int) -> Answer:
    options = {**fs.kwargs, "headers": {**fs.kwargs["headers"], "Range": f"bytes={start}-{end - 1}"}}
    async with (await fs.set_session()).get(fs.encode_url(url), **options) as response:
        if response.status in (404, 410):
            raise FileNotFoundError(url)
        response.raise_for_status()
        headers = response.headers
        stamps = stamps_of({key: headers.get(key) for key in ("ETag", "Content-MD5", "Last-Modified")})
        if response.status != 206 and (response.content_length or 0) > end - start:  # it may be gigabytes
            return Answer(b"", response.content_length, stamps, False)
        return _answer(start, await response.read(), response.status == 206, headers.get("Content-Range"), stamps)


async def _from_s3(fs: Any, name: str, start: int, end: int) -> Answer:
    bucket, key, version = fs.split_path(name)
    options = {"Range": f"bytes={start}-{end - 1}", **fs.req_kw, **({"VersionId": version} if version else {})}
    response = await fs._call_s3("get_object", Bucket=bucket, Key=key, **options)
    try:
        data = await response["Body"].read()
    finally:
        response["Body"].close()
    return _answer(start, data, "ContentRange" in response, response.get("ContentRange"), stamps_of(response))


def _at_once(request: Callable[..., Any], fs: Any, name: str, ranges: Ranges) -> list[Any]:
    async def gather() -> list[Any]:
        return await asyncio.gather(*(request(fs, name, *part) for part in ranges), return_exceptions=True)

    return fsspec.asyn.sync(fs.loop, gather)


def _from_hub(fs: Any, name: str, ranges: Ranges) -> list[Any]:
    from huggingface_hub import utils

    answers, url, headers = [], fs.url(name), utils.build_hf_headers(token=fs.token)
    for start, end in ranges:
        wanted = {**headers, "Accept-Encoding": "identity", "Range": f"bytes={start}-{end - 1}"}
        response = utils.get_session().get(url, headers=wanted, timeout=SILENT_SECONDS)
        if response.status_code == 404:
            raise FileNotFoundError(name)
        utils.hf_raise_for_status(response)
        tags = [step.headers.get("X-Linked-ETag") for step in [*response.history, response]]
        tag = next(filter(None, tags), response.headers.get("ETag", ""))
        stamps = stamps_of({"blob_id": tag.removeprefix("W/").strip('"')})
        content_range = response.headers.get("Content-Range")
        answers.append(_answer(start, response.content, response.status_code == 206, content_range, stamps))
    return answers


def _from_handle(fs: Any, name: str, ranges: Ranges) -> list[Any]:
    answers = []
    with fs.open(name, "rb", block_size=_READ_AHEAD) as handle:
        for start, end in ranges:
            handle.seek(start)
            answers.append(Answer(handle.read(end - start)))
    return answers


_WAYS: dict[str, Callable[[Any, str, Ranges], list[Any]]] = {
    **dict.fromkeys(("http", "https"), partial(_at_once, _from_http)),
    **dict.fromkeys(("s3", "s3a"), partial(_at_once, _from_s3)),
    "hf": _from_hub,
    "ftp": _from_handle,
}


def request_ranges(protocol: str, name: str, ranges: Ranges, fs: Any) -> list[Answer | BaseException]:
    if protocol in _WAYS:
        return _WAYS[protocol](fs, name, ranges)
    if not fs.async_impl and type(fs).cat_file is fsspec.AbstractFileSystem.cat_file:
        return _from_handle(fs, name, ranges)
    starts, ends = map(list, zip(*ranges))
    answers = fs.cat_ranges([name] * len(ranges), starts, ends, on_error="return" if fs.async_impl else "raise")
    return [answer if isinstance(answer, BaseException) else Answer(answer) for answer in answers]
