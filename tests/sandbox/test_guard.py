import os
import subprocess
import sys
from pathlib import Path

from kubernetes_asyncio.config import kube_config

from drainlog.sandbox.postgres import default_data_dir

AMBIENT = ("DRAINLOG_DATABASE_URL", "KUBERNETES_SERVICE_HOST", "PGHOST")


def test_nothing_of_the_users_is_in_reach(tmp_path_factory):
    assert kube_config.KUBE_CONFIG_DEFAULT_LOCATION == os.environ["KUBECONFIG"] == os.devnull
    assert not set(AMBIENT) & set(os.environ)
    assert Path.home().is_relative_to(tmp_path_factory.getbasetemp())
    assert default_data_dir().is_relative_to(Path.home())


def test_the_guard_holds_in_a_shell_that_has_settings(tmp_path):
    settings = dict.fromkeys((*AMBIENT, "KUBECONFIG", "XDG_DATA_HOME"), str(tmp_path / "the-users-own"))
    test = f"{__file__}::{test_nothing_of_the_users_is_in_reach.__name__}"
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'inner'}", test]
    run = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout
