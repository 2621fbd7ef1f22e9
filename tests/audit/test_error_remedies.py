"""A command's error names a command, a flag or a value. Each is taken from the error as printed, and tried."""

import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import drainlog as package
from drainlog import cli
from tests import scenario as s
from tests.recorded import drainlog, execute, store, store_as_led

MACHINE = {"labels": {"node.kubernetes.io/instance-type": "m"}}


@pytest.fixture(scope="module")
def run():
    pools = [s.policy(), s.policy("db"), s.policy("idle"), s.node("a", **MACHINE), s.node("b", "db", **MACHINE)]
    return s.simulate(pools, s.pod("web", "a"), s.drain("1m", "a"), duration="1h")


def advised(done):
    """The arguments of the last command that the output names."""
    return shlex.split(re.findall("`drainlog (.*?)`", " ".join((done.out + done.err).split()))[-1])


def test_every_command_and_flag_that_a_text_names_exists():
    files = (path for path in Path(package.__file__).parent.rglob("*") if path.suffix in (".py", ".html"))
    named = {text for path in files for text in re.findall(r"(?:`|<code>)drainlog ([a-z][^`<\n]*)", path.read_text())}
    root, unknown = get_command(cli.app), []
    for text in named:
        command, words = root, text.partition(" -- ")[0].split()
        while words and command and hasattr(command, "commands"):
            command = command.commands.get(re.match(r"[a-z]*", words.pop(0))[0])
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)} if command else set()
        if not command or not known.issuperset(re.findall(r"(?<!\S)--?[a-z][-a-z]*", " ".join(words))):
            unknown.append(text)
    assert len(named) > 50 and unknown == []


async def test_what_an_error_says_to_write_instead_is_accepted(database_url, run):
    await store(run, database_url)
    for *arguments, wrong, pattern in (
        ("status", "--cluster", "prod", r"Give --cluster one of: (\w+)"),
        ("history", "--reason", "Old", r"Write one of (\w+)"),
        ("history", "--node", "aa", r"Did you mean (\w+)"),
        ("rollout", "status", "dbb", r"Did you mean (\w+)"),
        ("explain", "node/default/a", r"Write (node/\w+)"),
        ("sql", "SELECT 1", "--timeout", "9h", r"Write it like (\w+)"),
        ("offerings", None, r"Name one of: (\w+)"),
    ):
        failed = await drainlog(database_url, *arguments, *filter(None, [wrong]))
        assert failed.status == 2, arguments
        mended = await drainlog(database_url, *arguments, re.search(pattern, " ".join(failed.err.split()))[1])
        assert mended.status == 0, (arguments, mended.err)


async def test_the_command_that_an_error_names_does_what_it_says(database_url, run, tmp_path):
    async def follow(*arguments, more=()):
        failed = await drainlog(database_url, *arguments)
        assert failed.status in (1, 2), arguments
        return await drainlog(database_url, *advised(failed), *more)

    assert (await follow("status")).status == 0  # migrate
    await store_as_led(run, database_url)
    assert (await drainlog(database_url, "status")).status == 0

    assert "idle" in (await follow("rollout", "status", "idle")).out  # lint

    await execute(database_url, "UPDATE drainlog.drains SET node = 'other'")
    await follow("log", "rebuild", "--check")
    assert (await drainlog(database_url, "log", "rebuild", "--check")).status == 0

    (tmp_path / "junk").write_text("junk")
    await follow("log", "import", tmp_path / "junk", "--cluster", "copy", more=[tmp_path / "archive"])  # export
    assert (await drainlog(database_url, "log", "import", tmp_path / "archive", "--cluster", "copy")).status == 0
