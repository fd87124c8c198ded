"""Maps Judge0's language ids to runtimes."""

from sandpool import AsyncClient, RuntimeInfo

MULTI_FILE = 89

Languages = dict[int, RuntimeInfo]


async def languages_of(caller: AsyncClient) -> Languages:
    runtimes = (await caller.runtimes()).values()
    claims = [(number, runtime) for runtime in runtimes for number in runtime.judge0_ids]
    if len(dict(claims)) < len(claims):
        # A removed runtime stays published, so prefer one that a worker can run.
        live = {name for worker in (await caller.status()).workers for name in worker.runtimes}
        claims.sort(key=lambda claim: claim[1].name in live)
    return dict(sorted(dict(claims).items()))


def name_of(runtime: RuntimeInfo) -> str:
    return f"{runtime.name} ({runtime.description})" if runtime.description else runtime.name
