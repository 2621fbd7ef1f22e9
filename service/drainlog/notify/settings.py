"""Where notifications go. A receiver's URL is a secret, so it comes from the environment and is never quoted."""

import os
from enum import StrEnum

import msgspec
from yarl import URL

from drainlog.errors import BadInput
from drainlog.kube.outbound import read_token
from drainlog.kube.proxies import proxy_for
from drainlog.model.units import MINUTE, Duration

ALERTMANAGER_URL = "DRAINLOG_ALERTMANAGER_URL"
ALERTMANAGER_TOKEN = "DRAINLOG_ALERTMANAGER_TOKEN"
SLACK_URL = "DRAINLOG_SLACK_URL"

_ALERTS_PATH = "/api/v2/alerts"


class Protocol(StrEnum):
    ALERTMANAGER = "alertmanager"
    SLACK = "slack"


class Endpoint(msgspec.Struct, frozen=True):
    name: str  # all that logs, metrics and the database say of it
    protocol: Protocol
    url: str
    token: str = ""

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"


class Settings(msgspec.Struct, frozen=True):
    endpoints: tuple[Endpoint, ...] = ()
    console_url: str = ""
    stuck_after: Duration = 15 * MINUTE


def read_settings(console_url: str, stuck_after: Duration) -> Settings:
    """Takes the receivers from the environment. They have no flags, since anyone can read a command line."""
    token = read_token(ALERTMANAGER_TOKEN)
    endpoints = []
    for number, text in enumerate(os.environ.get(ALERTMANAGER_URL, "").replace(",", " ").split(), 1):
        url = _url(ALERTMANAGER_URL, text, "http://alertmanager:9093")
        if token and (url.user or url.password):
            raise BadInput(f"{ALERTMANAGER_URL} has a user, and {ALERTMANAGER_TOKEN} is set too. Keep one of them.")
        path = url.raw_path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH
        name = Protocol.ALERTMANAGER + ("" if number == 1 else f"-{number}")
        url = url.with_path(path, encoded=True, keep_query=True)
        endpoints.append(Endpoint(name, Protocol.ALERTMANAGER, str(url), token))
    if text := os.environ.get(SLACK_URL, "").strip():
        url = _url(SLACK_URL, text, "https://hooks.slack.com/services/...")
        endpoints.append(Endpoint(Protocol.SLACK.value, Protocol.SLACK, str(url)))
    for endpoint in endpoints:
        proxy_for(endpoint.url)  # a bad proxy is an error at the start
    return Settings(tuple(endpoints), _console_url(console_url.strip()), stuck_after)


def _url(variable: str, text: str, example: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host and url.port and text.isprintable() and " " not in text:
            return url
    except ValueError:
        pass
    raise BadInput(f"{variable} is not a URL like {example}. Its value is not shown, since it may be a secret.")


def _console_url(text: str) -> str:
    url = _url("--console-url", text, "https://drainlog.example.com")
    if url.user or url.password or url.query_string or url.fragment:
        raise BadInput("--console-url is shown in every notification. Leave out any user, password, query and #.")
    return str(url).rstrip("/")
