import asyncio

import pytest

from drainlog.errors import Unreachable
from drainlog.sandbox import binaries
from drainlog.sandbox.binaries import Toolset, locate

PAIR = Toolset(("pair 1.*",), ("first-of-pair", "second-of-pair"))


def put(directory, *programs):
    directory.mkdir(parents=True, exist_ok=True)
    for program in programs:
        (directory / program).touch(mode=0o755)
    return directory


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DRAINLOG_CACHE_DIR", str(tmp_path / "cache"))


async def test_a_lone_program_is_passed_over_and_a_link_is_followed(tmp_path, monkeypatch):
    lone, links = put(tmp_path / "lone", PAIR.programs[0]), put(tmp_path / "links")
    whole = put(tmp_path / "whole", *PAIR.programs)
    (links / PAIR.programs[0]).symlink_to(whole / PAIR.programs[0])
    monkeypatch.setenv("PATH", f"{lone}:{links}")
    assert await locate(PAIR) == whole


async def test_an_interrupted_fetch_is_done_again_and_only_once(monkeypatch, capsys):
    attempts = []

    async def install(specs, prefix, cache):
        attempts.append(prefix.exists())
        put(prefix / "bin", *PAIR.programs)
        await asyncio.sleep(0)
        if len(attempts) == 1:
            raise ConnectionResetError("cut off")

    monkeypatch.setattr(binaries, "_install", install)
    with pytest.raises(Unreachable, match=r"(?s)first-of-pair.*cut off.*on PATH"):
        await locate(PAIR)
    first, second = await asyncio.gather(locate(PAIR), locate(PAIR))
    assert first == second
    assert attempts == [False, False]
    assert "Fetching pair" in capsys.readouterr().err
