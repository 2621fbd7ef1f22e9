from drainlog.cli.demo import _run
from drainlog.errors import Unreachable
from drainlog.sandbox import cluster
from tests.live.harness import run

STORY = ["refused", "with 5s of grace, overriding pdb", "Done: the node is gone", "all match"]


def tells_the_story(text):
    places = [text.index(words) for words in STORY]
    return places == sorted(places)


async def test_the_demo_drains_a_real_node_and_replays_it():
    result = await run("demo")
    assert (result.status, tells_the_story(result.out), "simulator" in result.out) == (0, True, False), result


async def test_with_no_control_plane_it_says_so_and_simulates(monkeypatch, tmp_path, capsys):
    async def no_build(toolset):
        raise Unreachable("no build for this platform")

    monkeypatch.setattr(cluster, "locate", no_build)
    await _run(tmp_path)
    printed = capsys.readouterr().out
    assert "uses the simulator. The cause: no build for this platform" in printed
    assert tells_the_story(printed)
