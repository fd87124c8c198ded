"""Routes for languages, statuses, configuration and workers."""

import shlex

from fastapi import Request, Response

from sandpool import NotFound, __version__
from sandpool.http.compat.judge0.archives import MAX_EXTRACT_KB
from sandpool.http.compat.judge0.fields import PER_PROCESS, Options, languages_of, name_of
from sandpool.http.compat.judge0.protocol import Router
from sandpool.http.compat.judge0.submissions import MAX_BATCH
from sandpool.http.dialect import Caller, Configured
from sandpool.http.responses import reply
from sandpool.judge0 import CALLBACK_TIMEOUT_S, CALLBACK_TRIES, STATUSES

router = Router()

_VERSION = "1.13.1"
"""Judge0's SDK chooses its table of languages by exactly this."""
_LIMITS = {
    name: it for name, it in Options.model_fields.items() if type(it.default) in (int, float)
}
"""The numeric options. The last constraint of each is its maximum."""
_ON = (
    *("enable_wait_result", "enable_compiler_options", "enable_command_line_arguments"),
    *("enable_callbacks", "enable_additional_files", "enable_batched_submissions"),
)
_OFF = (
    *("maintenance_mode", "enable_submission_delete", "redirect_stderr_to_stdout"),
    *("use_docs_as_homepage", "enable_network"),
    *(*PER_PROCESS, *(f"allow_{name}" for name in PER_PROCESS)),
)


@router.on("GET", "/languages")
async def list_languages(caller: Caller) -> Response:
    """The languages that have a runtime."""
    languages = (await languages_of(caller)).items()
    return reply([{"id": number, "name": name_of(runtime)} for number, runtime in languages])


@router.on("GET", "/languages/all")
async def list_all_languages(caller: Caller) -> Response:
    """The same, since none is archived."""
    languages = (await languages_of(caller)).items()
    return reply([{"id": n, "name": name_of(each), "is_archived": False} for n, each in languages])


@router.on("GET", "/languages/{language_id}")
async def get_language(caller: Caller, language_id: int) -> Response:
    """A language, with its runtime's commands."""
    if (runtime := (await languages_of(caller)).get(language_id)) is None:
        raise NotFound("No runtime has this id; see /judge0/languages.")
    return reply(
        {
            "id": language_id,
            "name": name_of(runtime),
            "is_archived": False,
            "source_file": runtime.source,
            "compile_cmd": shlex.join(runtime.compile) or None,
            "run_cmd": shlex.join(runtime.run),
        }
    )


@router.on("GET", "/statuses")
async def list_statuses() -> Response:
    """What each status id means."""
    return reply([{"id": number, "description": text} for number, text in STATUSES.items()])


@router.on("GET", "/about")
async def about(request: Request) -> Response:
    """`version` is that of the API which is served."""
    return reply(
        {
            "version": _VERSION,
            "homepage": f"{request.base_url}docs",
            "source_code": None,
            "maintainer": f"sandpool {__version__}",
        }
    )


@router.on("GET", "/config_info")
async def config_info(caller: Caller, config: Configured) -> Response:
    """Defaults, ceilings, and what is allowed."""
    runtimes = (await languages_of(caller)).values()
    return reply(
        {
            **{name: field.default for name, field in _LIMITS.items()},
            **{f"max_{name}": field.metadata[-1].le for name, field in _LIMITS.items()},
            **dict.fromkeys(_ON, True),
            **dict.fromkeys(_OFF, False),
            "allow_enable_network": any(runtime.network for runtime in runtimes),
            "allowed_languages_for_compile_options": [],
            "callbacks_max_tries": CALLBACK_TRIES,
            "callbacks_timeout": CALLBACK_TIMEOUT_S,
            "max_queue_size": config.settings.max_queued_per_key,
            "max_extract_size": MAX_EXTRACT_KB,
            "max_submission_batch_size": MAX_BATCH,
            "submission_cache_duration": 0.0,
        }
    )


@router.on("GET", "/workers")
async def list_workers(caller: Caller) -> Response:
    """The whole installation as one queue, in which each slot counts as a worker."""
    fleet = await caller.status()
    ready = [worker for worker in fleet.workers if worker.state == "ready"]
    slots = sum(worker.slots for worker in fleet.workers)
    queue = {
        "queue": "default",
        "size": fleet.queued,
        "available": slots,
        "idle": sum(max(0, worker.slots - worker.busy) for worker in ready),
        "working": fleet.running,
        "paused": slots - sum(worker.slots for worker in ready),
        "failed": fleet.failed,
    }
    return reply([queue])
