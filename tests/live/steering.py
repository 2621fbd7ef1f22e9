"""The chart's webhook on a local control plane, which has no Services: the API server calls a port on loopback."""

import socket
import subprocess

import yaml

from deploy.render import CHART, HELM, TEMPLATE
from drainlog.sandbox.binaries import locate

NAME = "drainlog-steering"
CONFIGURATION = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}"
FLAGS = ("--steering-webhook", NAME, "--steering-listen", "127.0.0.1:0")


async def rendered(*kinds):
    """The chart's objects of these kinds, with steering on."""
    command = [await locate(HELM) / "helm", *TEMPLATE, CHART, "--set", "mode=manage,steering.enabled=true"]
    return [
        each
        for each in yaml.load_all(subprocess.check_output(command), yaml.CSafeLoader)
        if each and each["kind"] in kinds
    ]


async def install(cluster, url):
    [configuration] = await rendered("MutatingWebhookConfiguration")
    configuration["webhooks"][0]["clientConfig"] = {"url": url}
    await cluster.apply(configuration)


async def send_calls_to(cluster, url):
    change = [{"op": "replace", "path": "/webhooks/0/clientConfig/url", "value": url}]
    await cluster.patch(CONFIGURATION, change, content_type="application/json-patch+json")


def url_of(replica):
    return next(line["url"] for line in replica.logs() if line["event"] == "steering")


class Unanswered(socket.socket):
    """A port that refuses every call, or if it `hangs` takes each and says nothing."""

    def __init__(self, hangs=False):
        super().__init__()
        self.bind(("127.0.0.1", 0))
        if hangs:
            self.listen()
        self.url = f"https://127.0.0.1:{self.getsockname()[1]}/steer"
