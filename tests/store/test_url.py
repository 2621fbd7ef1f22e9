"""The parameters that psql takes."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

from drainlog.errors import BadInput, Unreachable
from drainlog.sandbox.postgres_server import PostgresServer
from drainlog.store.database import connect
from tests.recorded import execute
from tests.store.test_database import failure


@pytest.mark.parametrize(
    "parameters",
    [
        "connect_timeout=10&channel_binding=prefer&gssencmode=disable&sslmode=prefer",
        "keepalives=0&sslcompression=0&sslsni=1&sslcertmode=allow&client_encoding=UTF8&",
        "load_balance_hosts=disable&target_session_attrs=read-write&replication=false&requiressl=0&sslrootcert=",
    ],
)
async def test_parameters_that_psql_takes_connect(database_url, parameters):
    async with connect(f"{database_url}?{parameters}") as conn:
        assert await conn.fetchval("SHOW application_name") == "drainlog"


async def test_keepalives_and_settings_are_honoured(database_url):
    parameters = "keepalives_interval=7&keepalives_count=4&application_name=mine&options=-c%20work_mem%3D7MB"
    async with connect(f"{database_url}?{parameters}") as conn:
        sock = conn._transport.get_extra_info("socket")
        options = [sock.getsockopt(socket.IPPROTO_TCP, name) for name in (socket.TCP_KEEPINTVL, socket.TCP_KEEPCNT)]
        assert options == [7, 4]
        assert [await conn.fetchval(f"SHOW {name}") for name in ("application_name", "work_mem")] == ["mine", "7MB"]


async def test_connect_timeout_is_honoured(monkeypatch):
    monkeypatch.setattr("drainlog.store.database.CONNECT_TIMEOUT_SECONDS", 3600)
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"postgres://me@127.0.0.1:{server.getsockname()[1]}/log?connect_timeout=1"
        assert "no answer in time" in await failure(url, Unreachable)


@pytest.mark.parametrize(
    ("name", "value", "variable"),
    [
        ("channel_binding", "require", "PGCHANNELBINDING"),
        ("gssencmode", "require", "PGGSSENCMODE"),
        ("require_auth", "scram-sha-256", "PGREQUIREAUTH"),
        ("requirepeer", "postgres", "PGREQUIREPEER"),
        ("sslcrldir", "crls", "PGSSLCRLDIR"),
        ("sslcertmode", "require", "PGSSLCERTMODE"),
    ],
)
async def test_a_demand_that_cannot_be_met_is_refused_wherever_it_is_made(
    database_url, monkeypatch, tmp_path, name, value, variable
):
    refusal = f"cannot honour {name}={value}"
    assert refusal in await failure(f"{database_url}?{name}={value}", BadInput)
    (tmp_path / "services").write_text(f"[log]\n{name}={value}\n")
    monkeypatch.setenv("PGSERVICEFILE", str(tmp_path / "services"))
    assert refusal in await failure(f"{database_url}?service=log", BadInput)
    monkeypatch.setenv(variable, value)
    assert refusal in await failure(database_url, BadInput)


@pytest.mark.parametrize("parameters", ["ssl=true", "requiressl=1", "requiressl=1&sslmode=prefer"])
async def test_the_older_ways_to_demand_tls_are_kept(database_url, parameters):
    assert "rejected SSL upgrade" in await failure(f"{database_url}?{parameters}", Unreachable)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("connect_timeout=soon", "connect_timeout must be a whole number"),
        ("keepalives_count=999999999", "too much for TCP_KEEPCNT"),
        ("sslrootcert=system&sslmode=require", "needs sslmode=verify-full"),
        ("conect_timeout=1", "conect_timeout"),
    ],
)
async def test_a_bad_parameter_is_named(database_url, parameters, message):
    assert message in await failure(f"{database_url}?{parameters}", BadInput)


def test_what_is_ignored_is_said_on_stderr(database_url):
    url = f"{database_url}?load_balance_hosts=random"
    done = subprocess.run([sys.executable, "-m", "drainlog", "migrate", "--database-url", url], capture_output=True)
    assert (done.returncode, done.stderr.count(b"load_balance_hosts is ignored")) == (0, 1)


async def test_sslrootcert_system_verifies_the_server_by_the_systems_certificates(tmp_path, monkeypatch):
    for name in ("server", "stranger"):
        request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", f"/CN={name}"]
        files = ["-keyout", tmp_path / f"{name}.key", "-out", tmp_path / f"{name}.crt"]
        subprocess.run([*request, "-addext", "subjectAltName=IP:127.0.0.1", *files], check=True, capture_output=True)
    server = PostgresServer(tmp_path / "postgres", {"fsync": "off"})
    await server.start()
    try:
        data = server.directory / "data"
        for name in ("server.crt", "server.key"):
            (tmp_path / name).chmod(0o600)
            os.chown(shutil.copy(tmp_path / name, data), data.stat().st_uid, -1)
        await execute(server.url(), "ALTER SYSTEM SET ssl = on")
        await server.stop()
        await server.start()
        url = f"{server.url()}?sslrootcert=system"

        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "stranger.crt"))
        assert "certificate verify failed" in await failure(url, BadInput)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "server.crt"))
        assert "Hostname mismatch" in await failure(url.replace("127.0.0.1", "localhost"), BadInput)
        async with connect(url) as conn:
            assert await conn.fetchval("SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()")
    finally:
        await server.crash()
