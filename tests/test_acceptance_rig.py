"""The parts of `python -m acceptance` that need neither root nor a cluster."""

import subprocess
import sys
import tarfile

import pytest

from acceptance.rig import lab, supplies
from drainlog.errors import Unreachable


@pytest.mark.parametrize("version", ["banana", "v1.34", "1.34.1", "1.29"])
def test_a_version_that_cannot_be_run_is_refused_before_anything_is_fetched(version, monkeypatch):
    monkeypatch.setenv("PATH", "")
    command = [sys.executable, "-m", "acceptance", "--kubernetes", version]
    done = subprocess.run(command, cwd=supplies.ROOT, capture_output=True, text=True)
    assert done.returncode == 2 and f"{version} is not a minor version from 1.30 on" in done.stderr


def test_a_version_that_cannot_be_fetched_gives_a_message_and_no_traceback(monkeypatch):
    async def programs(version):
        raise Unreachable(f"could not fetch {version}")

    monkeypatch.setattr(lab, "require_root", lambda: None)
    monkeypatch.setattr(supplies, "programs", programs)
    with pytest.raises(SystemExit, match=r"could not fetch 1\.99"):
        lab.prepare("1.99")


def test_a_release_is_checked_out_without_the_tar_filters_that_debian_12s_python_lacks(tmp_path, monkeypatch):
    if not (supplies.ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    monkeypatch.setattr(supplies, "LAST_RELEASE_COMMIT", "HEAD")
    monkeypatch.setattr(tarfile.TarFile, "extractall", lambda self, path: None)
    assert (supplies.check_out_last_release(tmp_path / "released") / "deploy/Dockerfile").exists()
