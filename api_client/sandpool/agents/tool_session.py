"""The one session behind a model's tools. It is opened on demand, and again when it is lost."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace

from sandpool import (
    AsyncClient,
    AsyncSession,
    Client,
    InvalidJob,
    Limits,
    NotFound,
    Result,
    SandpoolError,
    Session,
    SessionLost,
    WorkspaceError,
)
from sandpool.agents import prompts
from sandpool.agents.arguments import Language, Refused
from sandpool.agents.images import Pictures
from sandpool.agents.replies import ToolReply
from sandpool.agents.steps import Steps, ask
from sandpool.models.inputs import FileContent

DEFAULT_RUNTIME = "python-data"
DEFAULT_MAX_CHARS = 10_000
_ABANDONED = (
    " An earlier call was broken off before its reply, and may have run in part or in full."
)

AnySession = Session | AsyncSession
Action = Callable[[AnySession], Steps[ToolReply]]


class ToolSession:
    """Its owner runs one operation at a time."""

    def __init__(
        self,
        client: Client | AsyncClient,
        runtime: str,
        limits: Limits | None,
        files: Mapping[str, FileContent],
        max_chars: int,
    ) -> None:
        self.client = client
        self.runtime = runtime
        self.limits = limits or Limits()
        self.max_chars = max_chars
        self.pictures = Pictures(client, runtime)
        self.on_open: Callable[[str], None] = lambda session_id: None
        self._files = dict(files)
        self._session: AnySession | None = None
        self._furnished = False
        self._untold = ""
        """What the model has yet to hear about its session."""

    def session(self) -> Steps[AnySession]:
        """One that has not ended, with the given files in it."""
        if self._session:
            try:
                yield from ask(self._session.info)
            except (SessionLost, NotFound) as error:
                reason = error.reason if isinstance(error, SessionLost) else "it expired"
                self._session = None
                self._untold = f"The earlier session ended, since {reason}. {self._anew('This')}"
        if self._session is None:
            opened: AnySession = yield from ask(
                self.client.session, self.runtime, limits=self.limits
            )
            self._session, self._furnished = opened, False
            self.on_open(opened.id)
        if not self._furnished:
            for path, content in self._files.items():
                yield from ask(self._session.write, path, content)
            self._furnished = True
        return self._session

    def answer(self, action: Action) -> Steps[ToolReply]:
        """The model's mistakes and a lost session are replies. Our own failures are raised."""
        session = yield from self.session()
        untold = self._untold
        # This stands if the caller leaves before the reply.
        self._untold = untold.removesuffix(_ABANDONED) + _ABANDONED
        try:
            reply = yield from action(session)
        except SessionLost as lost:
            self._session = None
            reply = ToolReply(
                f"The session ended, since {lost.reason}. This call may have run in part, and was "
                f"not repeated. {self._anew('The next')}",
                is_error=True,
            )
        except (Refused, InvalidJob, NotFound, WorkspaceError) as error:
            reply = ToolReply(str(error), is_error=True)
        self._untold = ""
        return replace(
            reply, text=prompts.printable(f"{untold.strip()}\n\n{reply.text}".strip("\n"))
        )

    def run_code(
        self, language: Language, code: str, timeout_s: float | None, session: AnySession
    ) -> Steps[ToolReply]:
        method = session.run if language == "python" else session.shell
        limits = Limits(timeout_s=timeout_s) if timeout_s else None
        result: Result = yield from ask(method, code, limits=limits)
        images, notes = yield from self.pictures.among(result.files)
        text = "\n\n".join(prompts.describe(result, self.max_chars) + notes)
        return ToolReply(text, is_error=not result.ok, images=tuple(images), result=result)

    def close(self) -> Steps[None]:
        """A later call finds the session closed, and opens another."""
        if self._session:
            with suppress(SandpoolError):  # It then ends by its idle timeout.
                yield from ask(self._session.close)

    def _anew(self, which: str) -> str:
        given = (
            f", except that {prompts.listed(list(self._files))} came back" if self._files else ""
        )
        return f"{which} call is in a new session: variables, imports and files are gone{given}."
