"""Runs the planner on a thread, so that no deadline waits for it."""

import asyncio
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, sleep

import structlog

from drainlog.model.plans import PlanMade
from drainlog.planner.inputs import PlanInput
from drainlog.planner.search import make_plan

log = structlog.get_logger()

# The loop gives up the interpreter at every system call, and by default would wait 5 ms each time to get it back.
SWITCH_SECONDS = 0.0005
GIVE_WAY_SECONDS = 0.25  # time enough to commit a forced delete and send it


class Planner:
    """Makes the plans that the rules ask for, one at a time, and posts each as an input."""

    def __init__(self, answer: Callable[[PlanMade], None]) -> None:
        self._answer = answer
        self._resume_at = 0.0

    def give_way(self) -> None:
        """Leaves the interpreter to the loop for a moment. Sharing it makes everything there several times slower."""
        self._resume_at = monotonic() + GIVE_WAY_SECONDS

    def _pause(self) -> None:
        if not threading.main_thread().is_alive():
            raise SystemExit
        while (left := self._resume_at - monotonic()) > 0:
            sleep(left)

    def submit(self, given: PlanInput) -> None:
        sys.setswitchinterval(SWITCH_SECONDS)
        # No daemon, since the process would abort if it ended inside the solver. The search ends at its next pause.
        threading.Thread(target=self._search, args=(given, asyncio.get_running_loop())).start()

    def _search(self, given: PlanInput, loop: asyncio.AbstractEventLoop) -> None:
        try:
            made = make_plan(given, pause=self._pause).made
        except Exception:  # saving money is not worth the deadlines that a crash would cost
            log.exception("the planner failed; the plan is given up")
            made = PlanMade(given.request, dropped=tuple(name for step in given.steps for name in step.nodes))
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(self._answer, made)
