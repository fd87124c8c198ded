"""`sandpool jobs`: lists, shows, follows, cancels and retries jobs."""

from collections.abc import Iterator
from typing import Annotated, cast

import typer

from sandpool.cli.exit_codes import exit_code_of
from sandpool.cli.follow import OutputRelay, watch
from sandpool.cli.job_views import print_job, print_jobs
from sandpool.cli.options import AsJson, OutFolder
from sandpool.cli.output_files import prepare_folder, save_files
from sandpool.cli.terminal import note, print_json
from sandpool.client.sync import Client
from sandpool.errors import InvalidJob, NotFound
from sandpool.formatting import counted
from sandpool.models.result import STATUSES, Status

_UNFINISHED: tuple[Status, ...] = ("queued", "running")

JobId = Annotated[str, typer.Argument(metavar="ID", show_default=False)]
JobIds = Annotated[list[str] | None, typer.Argument(metavar="ID", show_default=False)]


def make_group() -> typer.Typer:
    group = typer.Typer(help="List, show, follow, cancel and retry jobs.")
    group.callback(invoke_without_command=True)(list_jobs)
    group.command("list")(list_jobs)
    for command in (show, follow, cancel, retry):
        group.command()(command)
    return group


def list_jobs(
    context: typer.Context,
    failed: Annotated[
        bool, typer.Option("--failed", help="Only jobs that sandpool could not run.")
    ] = False,
    status: Annotated[
        list[str] | None,
        typer.Option("--status", metavar="STATUS", help=f"Any of {', '.join(STATUSES)}."),
    ] = None,
    limit: Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="At most.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the latest jobs, newest first."""
    if command := context.invoked_subcommand:
        if failed or status or as_json or limit != 50:
            raise InvalidJob(f"Flags go after the command, as in `sandpool jobs {command} --json`.")
        return
    wanted = _statuses([*(status or ()), *(["failed"] if failed else [])])
    with Client() as client:
        found = client.jobs(wanted or None, limit=limit + 1)
    if as_json:
        print_json(found[:limit])
    elif found:
        print_jobs(found[:limit])
    else:
        note(f"There are no {' or '.join(wanted)} jobs." if wanted else "There are no jobs.")
    if len(found) > limit:
        note(f"These are the latest {limit}; raise --limit for more.")


def show(job_id: JobId, out: OutFolder = None, as_json: AsJson = False) -> None:
    """Show a job, its result and its webhook's deliveries."""
    with Client() as client:
        handle = client.job(job_id)
        info = handle.info()
        result = None if info.status in _UNFINISHED else handle.result()
        if out and not result:
            raise InvalidJob(
                f"The job is still {info.status}, so it has no files; "
                f"use `sandpool jobs follow {job_id} --out DIR`."
            )
        if out and result:
            prepare_folder(out)
            save_files(result, out)
    if as_json:
        print_json({**dict(info), "result": result})
    else:
        print_job(info, result)


def follow(job_id: JobId, out: OutFolder = None, as_json: AsJson = False) -> None:
    """Show a job's output, from its start and then live.

    It exits as `run` does. Ctrl-C leaves the job running.
    """
    prepare_folder(out)
    relay = OutputRelay()
    with Client() as client:
        result = watch(client.job(job_id), print_json if as_json else relay)
        if not as_json:
            relay.conclude(result, out)
        elif out:
            save_files(result, out)
    raise typer.Exit(exit_code_of(result))


def cancel(
    job_ids: JobIds = None,
    everything: Annotated[bool, typer.Option("--all", help="Every unfinished job.")] = False,
    status: Annotated[
        str | None, typer.Option("--status", metavar="STATUS", help="Those queued, or running.")
    ] = None,
    runtime: Annotated[
        str | None, typer.Option("--runtime", "-r", metavar="NAME", help="Those of a runtime.")
    ] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Those of a batch.")] = None,
    as_json: AsJson = False,
) -> None:
    """Cancel jobs by id, or all that meet every filter given."""
    if "" in (status, runtime, batch):  # An unset shell variable must not widen the choice.
        raise InvalidJob("A filter is empty; give it a value, or leave it out.")
    if bool(job_ids) == any((everything, status, runtime, batch)):
        raise InvalidJob("Give either job ids, or some of --all, --status, --runtime and --batch.")
    if status not in (None, *_UNFINISHED):
        raise InvalidJob("Only unfinished jobs can be cancelled; give --status queued or running.")
    with Client() as client:
        unknown = _unknown(client, job_ids or [])
        count = client.cancel(dict.fromkeys(job_ids or _matching(client, status, runtime, batch)))
    if as_json:
        print_json({"cancelled": count})
    else:
        print(f"Cancelled {counted(count, 'job')}.")
    _refuse_unknown(unknown)


def retry(
    job_ids: JobIds = None,
    failed: Annotated[
        bool, typer.Option("--failed", help="Every failed job that has not been retried.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Submit ended jobs again, and print their new ids."""
    if bool(job_ids) == failed:
        raise InvalidJob("Give either job ids or --failed.")
    retried = []
    with Client() as client:
        ids = job_ids or _not_yet_retried(client)
        _refuse_unknown(_unknown(client, job_ids or []))
        try:
            for job_id in ids:
                retried.append({"id": job_id, "retried_as": client.job(job_id).retry().id})
        finally:  # If one is refused, still print the ids of those already queued.
            if as_json:
                print_json(retried)
            elif retried:
                print("\n".join(each["retried_as"] for each in retried))
    if not ids:
        note("There are no failed jobs to retry.")


def _statuses(given: list[str]) -> list[Status]:
    """The client refuses a name that is not a status."""
    return [cast(Status, name.strip()) for names in given for name in names.split(",")]


def _matching(
    client: Client, status: str | None, runtime: str | None, batch: str | None
) -> Iterator[str]:
    if batch:
        client.batch(batch).progress()  # A mistyped id is an error, not an empty choice.
    for job in reversed(client.jobs(_UNFINISHED, limit=None)):
        pairs = ((status, job.status), (runtime, job.runtime), (batch, job.batch_id))
        if all(wanted in (None, actual) for wanted, actual in pairs):
            yield job.id


def _not_yet_retried(client: Client) -> list[str]:
    return [job.id for job in reversed(client.jobs("failed", limit=None)) if not job.retried_as]


def _unknown(client: Client, job_ids: list[str]) -> list[str]:
    unknown = []
    for job_id in job_ids:
        try:
            client.job(job_id).status()
        except NotFound:
            unknown.append(job_id)
    return unknown


def _refuse_unknown(job_ids: list[str]) -> None:
    if job_ids:
        raise NotFound(f"There is no job {', '.join(job_ids)}; `sandpool jobs` lists the ids.")
