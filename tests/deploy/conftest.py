import json
import subprocess

import pytest
import yaml

from deploy.render import CHART, HELM, TEMPLATE
from drainlog.sandbox.binaries import locate
from tests.live.conftest import drainlog  # noqa: F401


@pytest.fixture(scope="session")
async def helm():
    return await locate(HELM) / "helm"


@pytest.fixture
def render(helm):
    """The chart's objects for these values. Helm's complaint is raised as a ValueError."""

    def objects(chart=CHART, /, *flags, **values):
        command = [helm, *TEMPLATE, chart, *flags, "-f", "-"]
        done = subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)
        if done.returncode:
            raise ValueError(done.stderr)
        return [found for found in yaml.load_all(done.stdout, yaml.CSafeLoader) if found]

    return objects
