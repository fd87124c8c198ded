"""Jobs as JSON. Content is text, base64 or a file's id: never a path of this host, nor a hash."""

import base64
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

from fastapi import Header
from pydantic import BeforeValidator, Discriminator, Field, Tag

from sandpool import AsyncClient, Case, Checker, Compare, File, InvalidJob, Job
from sandpool.http.openapi import body_like
from sandpool.models.base import Input
from sandpool.models.case import CompareMode
from sandpool.models.inputs import clean_files
from sandpool.models.job import MAX_CASES

_Model = TypeVar("_Model", Job, Case, Checker)


class Base64(Input):
    """Bytes."""

    base64: str


class FileId(Input):
    """An uploaded file, or one that a job produced."""

    file_id: Annotated[str, Field(max_length=128)]


def _form_of(content: object) -> str | None:
    if isinstance(content, dict):
        return next((name for name in ("base64", "file_id") if name in content), None)
    return "text" if isinstance(content, str) else None


def _one_of(forms: str) -> Discriminator:
    return Discriminator(
        _form_of, custom_error_type="content", custom_error_message=f"Give {forms}"
    )


def _judge_of(compare: object) -> str:
    if isinstance(compare, dict):
        return "checker" if "code" in compare else "options"
    return "mode"


_Text = Annotated[str, Tag("text")]
_Bytes = Annotated[Base64, Tag("base64")]
Data = Annotated[_Text | _Bytes, _one_of('text or {"base64": "..."}')]
Content = Annotated[
    _Text | _Bytes | Annotated[FileId, Tag("file_id")],
    _one_of('text, {"base64": "..."} or {"file_id": "..."}'),
]
Contents = Annotated[dict[str, Content], BeforeValidator(clean_files)]
IdempotencyKey = Annotated[
    str | None,
    Header(description="Sending the same work with the same key again gives the first one's id."),
]


class CheckerRequest(Checker):
    """A program that judges a case's output, as a Kattis validator does."""

    files: Contents = Field(default_factory=dict)  # type: ignore[assignment]


class CaseRequest(Case):
    """One run of the job's program, in a clean workspace."""

    stdin: Content = ""  # type: ignore[assignment]
    files: Contents = Field(default_factory=dict)  # type: ignore[assignment]
    expected: Content | None = None  # type: ignore[assignment]
    compare: Annotated[
        Annotated[CompareMode, Tag("mode")]
        | Annotated[Compare, Tag("options")]
        | Annotated[CheckerRequest, Tag("checker")],
        Discriminator(_judge_of),
    ] = "lines"


class JobRequest(Job):
    """A program, with all that it needs to run."""

    model_config = body_like({"code": "print(6 * 7)"})

    stdin: Data = ""  # type: ignore[assignment]
    files: Contents = Field(default_factory=dict)  # type: ignore[assignment]
    cases: list[CaseRequest] = Field(  # type: ignore[assignment]
        default_factory=list, max_length=MAX_CASES
    )


class Resolver:
    """Turns one request's JSON into the library's values, looking each file up once."""

    def __init__(self, caller: AsyncClient) -> None:
        self._caller = caller
        self._files: dict[str, File] = {}

    async def job(self, given: JobRequest, **further: Any) -> Job:
        return await self._model(Job, given, **further)

    async def contents(self, given: Mapping[str, object]) -> dict[str, Any]:
        return {path: await self._value(content) for path, content in given.items()}

    async def _model(self, kind: type[_Model], given: Input, **further: Any) -> _Model:
        fields: dict[str, Any] = {}
        for name in given.model_fields_set:
            value = getattr(given, name)
            if name == "cases":
                fields[name] = [await self._model(Case, case) for case in value]
            else:
                fields[name] = await (self.contents if name == "files" else self._value)(value)
        return kind(**fields | further)

    async def _value(self, value: Any) -> Any:
        if isinstance(value, CheckerRequest):
            return await self._model(Checker, value)
        if isinstance(value, Base64):
            return _decoded(value.base64)
        if isinstance(value, FileId):
            if value.file_id not in self._files:
                self._files[value.file_id] = await self._caller.file(value.file_id)
            return self._files[value.file_id]
        return value


def idempotency_key_of(in_header: str | None, in_body: str | None) -> str | None:
    if None not in (in_header, in_body) and in_header != in_body:
        raise InvalidJob("Idempotency-Key and idempotency_key differ; send only one.")
    return in_body if in_header is None else in_header


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)
    except ValueError:
        raise InvalidJob(
            f"{text[:20]!r} is not base64; use the standard alphabet, with padding."
        ) from None
