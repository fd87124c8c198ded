"""OpenAI-style ids, each of which encodes all that is needed to find its object.

File and container ids start with a timestamp, so they sort by age, and a deleted one still works as
a pagination cursor.
"""

import base64
import re
import secrets
import uuid
from contextlib import suppress
from datetime import datetime

from sandpool.http.compat.openai.protocol import unknown
from sandpool.models.paths import clean_path

_UUID = "([0-9a-f]{32})"
FILE = re.compile(r"file-([0-9a-f]{11})-([0-9a-f.-]{36,50})")
CONTAINER = re.compile(f"cntr_[0-9a-f]{{11}}{_UUID}")
_FORMS = {
    "container": CONTAINER,
    "response": re.compile(f"resp_{_UUID}[0-9a-f]{{16}}"),
    "thread": re.compile(f"thread_{_UUID}"),
}


def file_id(native_id: str, created_at: datetime) -> str:
    return f"file-{_stamp(created_at)}-{native_id}"


def file_time(given: str) -> int | None:
    """In Unix seconds. The id of a native route has none."""
    return int(match[1], 16) // 1000 if (match := FILE.fullmatch(given)) else None


def native_file_id(given: str) -> str:
    return match[2] if (match := FILE.fullmatch(given)) else given


def container_id(session_id: str, opened_at: datetime) -> str:
    return f"cntr_{_stamp(opened_at)}{uuid.UUID(session_id).hex}"


def new_response_id(session_id: str) -> str:
    return f"resp_{uuid.UUID(session_id).hex}{secrets.token_hex(8)}"


def container_file_id(path: str) -> str:
    return "cfile_" + base64.urlsafe_b64encode(path.encode()).decode().rstrip("=")


def path_of(given: str) -> str:
    with suppress(ValueError):
        path = clean_path(base64.urlsafe_b64decode(given.removeprefix("cfile_") + "==").decode())
        if container_file_id(path) == given:
            return path
    raise unknown("container file", given)


def of_job(kind: str, job_id: str) -> str:
    """A thread, its run and its message are all one job."""
    return f"{kind}_{uuid.UUID(job_id).hex}"


def uuid_in(kind: str, given: str) -> str:
    """The id of the session behind a container or a response, or of the job behind a thread."""
    if match := _FORMS[kind].fullmatch(given):
        return str(uuid.UUID(match[1]))
    raise unknown(kind, given)


def _stamp(time: datetime) -> str:
    return f"{round(time.timestamp() * 1000):011x}"
