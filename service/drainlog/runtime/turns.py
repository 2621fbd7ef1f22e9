"""Runs the engine in turns that are short, let other tasks run meanwhile, and never run past a forced delete."""

import asyncio
import gc
from collections.abc import Iterable

import greenback

from drainlog import engine
from drainlog.engine import Batch
from drainlog.model.inputs import Input
from drainlog.model.units import Duration, Instant
from drainlog.runtime.clock import Clock
from drainlog.state.cluster import State
from drainlog.state.turn import Turn

LONG_TURN, SHORT_TURN = 20_000, 2000  # in steps: some 100 ms and 10 ms, with their commits
NEAR: Duration = 250  # before a forced delete, from when turns are short
HUSH: Duration = 25  # before a forced delete, when no turn runs, so that no commit is in its way
MOST_PUT_OFF = 10  # garbage collections


def put_off_collection(wanted: bool) -> None:
    """Holds back the garbage collector, which in a large cluster can stop all threads for 100 ms, or lets it go."""
    if wanted and gc.get_count()[0] < MOST_PUT_OFF * gc.get_threshold()[0]:
        gc.disable()
    else:
        gc.enable()


async def take_turn(state: State, inputs: Iterable[Input], now: Instant, clock: Clock) -> Batch:
    """Where a turn ends is recorded, so replay need not know what time it was."""
    deadline = state.queue.next_deadline(now)
    near = deadline is not None and deadline - now <= NEAR
    stop_at = None if deadline is None else deadline - (HUSH if near else NEAR)

    def pause() -> bool:
        greenback.await_(asyncio.sleep(0))  # the heartbeat, the probes and the workers
        return stop_at is not None and clock.now() >= stop_at

    turn = Turn(SHORT_TURN if near else LONG_TURN, pause)
    return await greenback.with_portal_run_sync(engine.step, state, inputs, now, turn=turn)
