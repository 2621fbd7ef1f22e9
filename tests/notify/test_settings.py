import pytest
from typer.testing import CliRunner

from drainlog import cli
from drainlog.errors import BadInput
from drainlog.model.units import MINUTE
from drainlog.notify.settings import read_settings


def test_each_alertmanager_is_a_receiver_and_no_url_is_shown(monkeypatch):
    monkeypatch.setenv("DRAINLOG_ALERTMANAGER_URL", "http://me:s3cret@127.0.0.1:1/am/, http://127.0.0.1:2?k=s3cret\n")
    monkeypatch.setenv("DRAINLOG_SLACK_URL", "https://127.0.0.1:3/s3cret\n")
    settings = read_settings("http://localhost:9000/", MINUTE)
    assert {endpoint.name: endpoint.url for endpoint in settings.endpoints} == {
        "alertmanager": "http://me:s3cret@127.0.0.1:1/am/api/v2/alerts",
        "alertmanager-2": "http://127.0.0.1:2/api/v2/alerts?k=s3cret",
        "slack": "https://127.0.0.1:3/s3cret",
    }
    assert (settings.console_url, "s3cret" in repr(settings)) == ("http://localhost:9000", False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(
            ("SLACK_URL", url)
            for url in ("s3cret", "ftp://a/s3cret", "http://a:s3cret", "http://[s3cret", "http:///s3cret")
        ),
        ("SLACK_URL", "http://a/s3cret\nhttp://b"),
        ("SLACK_URL", "http://a/s3cret\udcff"),
        ("ALERTMANAGER_URL", "s3cret:9093"),
        ("ALERTMANAGER_TOKEN", "s3cret\nmore"),
    ],
)
def test_a_bad_value_is_refused_by_its_name(monkeypatch, name, value):
    monkeypatch.setenv(f"DRAINLOG_{name}", value)
    with pytest.raises(BadInput, match=f"DRAINLOG_{name}") as refused:
        read_settings("http://localhost", MINUTE)
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        *(("--console-url", url) for url in ("https://me:s3cret@a", "https://a/?token=s3cret", "a:8080")),
        *(("--stuck-after", length) for length in ("0s", "Never", "soon", "-1m")),
    ],
)
def test_a_bad_flag_is_refused_before_anything_starts(flag, value, monkeypatch):
    monkeypatch.setattr("drainlog.cli.logs.configure_logs", lambda: None)
    error = CliRunner().invoke(cli.app, ["serve", flag, value]).exception
    assert (type(error), flag in str(error), "s3cret" in str(error)) == (BadInput, True, False)
