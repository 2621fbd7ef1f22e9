"""Runs the engine in turns that are short, let other tasks run meanwhile, and never run past a forced delete."""

import asyncio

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


async def take_turn(state: State, inputs: list[Input], now: Instant, clock: Clock) -> Batch:
    """Where a turn ends is recorded, so replay need not know what time it was."""
    deadline = state.queue.next_deadline(now)
    near = deadline is not None and deadline - now <= NEAR
    stop_at = None if deadline is None else deadline - (HUSH if near else NEAR)

    def pause() -> bool:
        greenback.await_(asyncio.sleep(0))  # the heartbeat, the probes and the workers
        return stop_at is not None and clock.now() >= stop_at

    turn = Turn(SHORT_TURN if near else LONG_TURN, pause)
    return await greenback.with_portal_run_sync(engine.step, state, inputs, now, turn=turn)
