"""Runs every check in turn."""

from collections.abc import Iterator
from dataclasses import replace

from sandpool import Client, Job, Result
from sandpool.errors import ConfigError, SandpoolError
from sandpool.models.runtime import Runtime
from sandpool.runtimes import load_runtimes
from sandpool.settings import Settings
from sandpool_worker.doctor import host_settings, probes, services
from sandpool_worker.doctor.finding import Finding, from_message
from sandpool_worker.doctor.probes import Proof
from sandpool_worker.engines.docker.engine import reach_daemon


def examine(settings: Settings, runtime_name: str) -> Iterator[Finding]:
    """The jobs run on a private stack, since a shared queue could send them to another host."""
    runtimes = load_runtimes(settings.runtimes)
    runtime = runtimes.get(runtime_name)
    if runtime is None or not runtime.forks:
        choices = ", ".join(name for name, each in runtimes.items() if each.forks)
        raise ConfigError(f"The doctor's jobs need a Python runtime; choose from {choices}.")
    try:
        daemon = reach_daemon()
    except SandpoolError as error:
        yield from_message("Docker", "fail", error)
        yield from services.check_stores(settings)
        yield Finding("limits and guards", "note", "Not checked, since they need Docker.")
        return
    yield from services.check_docker(daemon)
    yield from host_settings.check_firewall(daemon.api.info(), runtimes)
    yield from services.check_stores(settings)
    yield from services.check_images(daemon, runtimes)
    try:
        with Client.local(runtimes=settings.runtimes) as client:
            yield from _prove(client, runtime, apparmor=daemon.apparmor)
    except SandpoolError as error:
        yield from_message("limits and guards", "fail", error)


def judge(proof: Proof, result: Result) -> Finding:
    if proof.holds(result):
        return Finding(proof.name, "ok", proof.claim)
    seen = "It was not held back." if result.ok else f"It ended as {result.status}."
    detail = f"Not shown: {proof.claim} {seen} {result.message}"
    return Finding(proof.name, "fail", detail.strip(), proof.fix)


def _prove(client: Client, runtime: Runtime, *, apparmor: bool) -> Iterator[Finding]:
    def job(proof: Proof) -> Job:
        return Job(code=proof.code, runtime=runtime.name, limits=proof.limits)

    first = client.run(job(probes.SINGLE_USE))
    if first.status == "failed":
        yield from_message("a job", "fail", first.message)
        return
    chosen = [*probes.LIMITS, *probes.GUARDS, probes.SINGLE_USE]
    if runtime.network:
        yield Finding("network", "note", f"Runtime {runtime.name} has one; see docs/security.md.")
    else:
        chosen.append(probes.NO_NETWORK)
    yield from map(judge, chosen, client.map(map(job, chosen)))
    probe = Job(code=host_settings.CORE_DUMP_PROBE, runtime=runtime.name)
    yield host_settings.judge_core_dumps(client.run(probe))
    if not apparmor:
        yield Finding("AppArmor", "note", "This host has none, so that layer is absent.")
        return
    finding = judge(probes.APPARMOR, client.run(job(probes.APPARMOR)))
    yield finding if finding.verdict == "ok" else replace(finding, verdict="warn")
