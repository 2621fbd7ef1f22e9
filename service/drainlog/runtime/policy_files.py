"""Policies from files, read again when the files change, as a mounted ConfigMap does."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

import structlog

from drainlog.errors import BadInput
from drainlog.manifests.policy import load_policies
from drainlog.model.facts import Kind
from drainlog.model.inputs import Input, Listed

log = structlog.get_logger()

POLL_SECONDS = 1.0


class PolicyFiles:
    def __init__(self, paths: Sequence[Path]) -> None:
        """Loads the files, and raises if they are bad. If they go bad later, the last good ones stay in force."""
        self._paths = [path for path in paths if path.is_file() or path.is_dir()]
        self._streams, notices = load_policies([path for path in paths if path not in self._paths])  # pipes read once
        self._stamp = self._stamps()
        self._policies, more = load_policies(self._paths)
        self.problem = ""
        self._changed = asyncio.Event()
        for notice in notices + more:
            log.info(notice)

    def inputs(self) -> list[Input]:
        policies = [*self._streams, *self._policies]
        return [*policies, Listed(Kind.POLICY_FILE, frozenset(policy.uid for policy in policies))]

    async def follow(self, post: Callable[..., None]) -> None:
        """Posts what `watch` finds, for one term as leader."""
        while await self._changed.wait():
            self._changed.clear()
            post(*self.inputs())

    async def watch(self) -> None:
        """Reloads the files when they change. A standby does too, or it would take over with old policies."""
        seen = self._stamp
        while self._paths:
            await asyncio.sleep(POLL_SECONDS)
            before, seen = seen, self._stamps()
            if seen == self._stamp or seen != before:  # a file that is half written may be valid, and wrong
                continue
            self._stamp = seen
            try:
                self._policies, _ = await asyncio.to_thread(load_policies, self._paths)
            except BadInput as error:
                self.problem = str(error)
                log.error("a policy file is bad; the last good policies stay in force", cause=self.problem)
            else:
                self.problem = ""
                log.info("policy files read again", policies=len(self._policies))
                self._changed.set()

    def _stamps(self) -> list[tuple[str, int, int, int]]:
        try:
            files = [file for path in self._paths for file in (sorted(path.iterdir()) if path.is_dir() else [path])]
            stats = [(file, file.stat()) for file in files if file.exists()]  # an editor's lock is a dangling link
            return [(str(file), stat.st_ino, stat.st_size, stat.st_mtime_ns) for file, stat in stats]
        except OSError:
            return []
