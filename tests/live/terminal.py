"""Commands that run as tasks of the test's own loop, several at once, and the advice in what they print."""

import asyncio
import io
import os
import re
import shlex
import sys
from contextvars import ContextVar
from unittest import mock

from rich.console import Console
from typer.main import get_command

from drainlog import cli
from drainlog.cli import options, output
from drainlog.errors import DrainlogError
from drainlog.sandbox.client import wait_for
from tests import recorded
from tests.live.harness import NODES

_ROOT = get_command(cli.app)
_READERS = ("history", "explain")  # they are not coroutines, and start a loop of their own
_screen = ContextVar("screen", default=None)


class _Screens(io.TextIOBase):
    """Gives what is printed to the command that prints it."""

    def write(self, text):
        return (_screen.get() or sys.stdout).write(text)


class Command:
    def __init__(self, arguments, env):
        self._screen = io.StringIO()
        self.task = asyncio.create_task(self._run(arguments, env))

    async def _run(self, arguments, env):
        _screen.set(self._screen)
        work = []
        try:
            with mock.patch.dict(os.environ, env), mock.patch.object(options, "run_tidily", work.append):
                _ROOT.main(arguments, "drainlog", standalone_mode=False)
            return 1 if await work[0] is False else 0
        except DrainlogError as error:
            print(error, *getattr(error, "__notes__", ()), sep="\n", file=self._screen)
            return error.exit_status
        except asyncio.CancelledError:
            return 130

    async def says(self, text):
        """Waits until it has printed the text, and gives all that it has printed."""

        async def printed():
            said = self._screen.getvalue()
            assert text in said or not self.task.done(), said
            return text in said and said

        return await wait_for(printed, 30, text)

    async def ends(self, status=0):
        await asyncio.wait([self.task], timeout=30)
        assert self.task.done() and self.task.result() == status, self._screen.getvalue()
        return self._screen.getvalue()

    async def interrupt(self):
        """Ctrl-C."""
        self.task.cancel()
        return await self.ends(130)


class Terminal:
    def __init__(self, drainlog, monkeypatch):
        self._cluster, self._url, self.env = drainlog.cluster, drainlog.database_url, dict(drainlog.env)
        self._commands = []
        for name in ("console", "errors"):
            monkeypatch.setattr(output, name, Console(file=_Screens(), markup=False, emoji=False, width=10_000))

    def start(self, line, *, user="admin", log=True):
        """With no `log`, the command knows of no database."""
        env = self.env | {"DRAINLOG_KUBECONFIG": str(self._cluster.kubeconfig(user))}
        env |= {} if log else {"DRAINLOG_DATABASE_URL": ""}
        self._commands.append(Command(shlex.split(line), env))
        return self._commands[-1]

    async def __call__(self, line, status=0, **how):
        """Runs the command to its end, checks its exit status, and gives what it has printed."""
        if not line.startswith(_READERS):
            return await self.start(line, **how).ends(status)
        done = await recorded.drainlog(self._url, *shlex.split(line))
        assert done.status == status, done
        return done.out

    async def obey(self, said, beginning, more="", status=0, **placeholders):
        """Runs the command that the text advises, with `more` after it and such words as NODE filled in."""
        program, *words = (placeholders.get(word, word) for word in advised(said, beginning).split())
        if program == "drainlog":
            return await self(" ".join([*words, more]), status)
        verb, kind, node, annotation = words
        assert (program, verb, kind, annotation[-1]) == ("kubectl", "annotate", "node", "-")
        return await self._cluster.patch(f"{NODES}/{node}", {"metadata": {"annotations": {annotation[:-1]: None}}})

    async def close(self):
        for command in self._commands:
            command.task.cancel()
        await asyncio.gather(*(command.task for command in self._commands), return_exceptions=True)


def advised(said, beginning):
    """The last command in backticks that begins so."""
    found = re.findall(f"`({re.escape(beginning)}[^`]*)`", said)
    assert found, said
    return found[-1]
