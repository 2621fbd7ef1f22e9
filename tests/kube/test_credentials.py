import asyncio
import base64
import json
import os
import shutil
import ssl
import time
from urllib.parse import urlsplit

import pytest
import trustme
from aiohttp import web
from aiohttp.test_utils import TestServer

from drainlog.errors import BadInput
from drainlog.kube import credentials, kubeconfig
from drainlog.kube.client import connect
from drainlog.model.units import format_instant
from drainlog.sandbox.client import wait_for

NOWHERE = {"server": "https://127.0.0.1:1"}  # never called
SECRET = "s3cret"


def where(cluster):
    return {"server": cluster.url, "certificate-authority": str(cluster.ca_file)}


def shell(script):
    return {"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": ["-c", script]}}


class Plugin:
    def __init__(self, folder):
        self.output, self.log = folder / "output", folder / "runs"
        self.user = shell(f"cat '{self.output}'; status=$?; echo >> '{self.log}'; exit $status")

    def issue(self, seconds=3600, **status):
        status["expirationTimestamp"] = format_instant(int((time.time() + seconds) * 1000))
        self.output.write_text(json.dumps({"status": status}))

    @property
    def runs(self):
        return len(self.log.read_text())


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    monkeypatch.setattr(credentials, "RETRY_PAUSE_SECONDS", 0)
    return Plugin(tmp_path)


async def accepted(api):
    try:
        return await api.cluster_uid()
    except BadInput:
        return None


async def test_a_401_runs_the_plugin_once_for_all_callers_and_a_failed_run_is_survived(
    cluster, plugin, write_kubeconfig
):
    plugin.issue(token="revoked")
    async with connect(write_kubeconfig(where(cluster), plugin.user), None, read_only=True) as api:
        plugin.output.unlink()
        with pytest.raises(BadInput, match="exited with status 1"):
            await api.cluster_uid()
        plugin.issue(token=cluster.tokens["admin"])
        assert all(await asyncio.gather(*(api.cluster_uid() for _ in range(10))))
    assert plugin.runs == 3


async def test_a_token_is_replaced_before_it_expires_and_kept_while_the_plugin_fails(
    cluster, plugin, write_kubeconfig, monkeypatch
):
    plugin.issue(token=cluster.tokens["admin"], seconds=3600)
    async with connect(write_kubeconfig(where(cluster), plugin.user), None, read_only=True) as api:
        plugin.output.unlink()
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + 3545)

        async def failed_twice():
            return await api.cluster_uid() and plugin.runs >= 3

        async def became_limited():
            return not await accepted(api)

        await wait_for(failed_twice)
        plugin.issue(token=cluster.tokens["limited"])
        await wait_for(became_limited)
        with pytest.raises(BadInput, match='User "limited"'):
            await api.cluster_uid()


async def test_a_token_file_is_read_again(cluster, tmp_path, write_kubeconfig):
    (tmp_path / "token").write_text("revoked\n")
    async with connect(write_kubeconfig(where(cluster), {"tokenFile": "token"}), None, read_only=True) as api:
        with pytest.raises(BadInput, match="does not accept the credentials"):
            await api.cluster_uid()
        (tmp_path / "token").write_text(cluster.tokens["admin"] + "\n")
        assert await wait_for(lambda: accepted(api))


@pytest.fixture
def in_a_pod(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(urlsplit(cluster.url).port))
    shutil.copy(cluster.ca_file, tmp_path / "ca.crt")


async def test_a_service_accounts_token_is_read_again_at_a_401_and_kept_while_its_file_is_gone(
    cluster, in_a_pod, tmp_path, monkeypatch
):
    (tmp_path / "token").write_text("revoked")
    async with connect(None, None, read_only=True) as api:
        (tmp_path / "token").write_text(cluster.tokens["admin"])
        assert await api.cluster_uid()
        (tmp_path / "token").unlink()
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + credentials.TOKEN_FILE_REREAD_SECONDS)
        assert await api.cluster_uid()  # starts the reread
        assert await api.cluster_uid()


async def test_a_service_accounts_token_rotates_while_the_old_one_is_still_good(
    cluster, in_a_pod, tmp_path, monkeypatch
):
    monkeypatch.setattr(credentials, "TOKEN_FILE_REREAD_SECONDS", 0.05)
    (tmp_path / "token").write_text(cluster.tokens["limited"])
    async with connect(None, None, read_only=True) as api:
        assert not await accepted(api)
        (tmp_path / "token").write_text(cluster.tokens["admin"])
        assert await wait_for(lambda: accepted(api))
    with pytest.raises(BadInput, match="there is no kubeconfig"):
        async with connect(tmp_path / "typo", None, read_only=True):
            pass


@pytest.mark.parametrize("from_plugin", [False, True])
async def test_a_client_certificate_is_presented(plugin, write_kubeconfig, stack, from_plugin):
    authority = trustme.CA()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.verify_mode = ssl.CERT_REQUIRED
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)

    async def handler(request):
        [(_, name)] = request.get_extra_info("peercert")["subjectAltName"]
        return web.json_response({"metadata": {"uid": name}})

    app = web.Application()
    app.router.add_get("/{path:.*}", handler)
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=context)
    stack.push_async_callback(server.close)
    issued = authority.issue_cert("client.test")
    certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
    plugin.issue(clientCertificateData=certificate.decode(), clientKeyData=key.decode())
    user = plugin.user if from_plugin else {"client-certificate-data": b64(certificate), "client-key-data": b64(key)}
    place = {"server": f"https://127.0.0.1:{server.port}"}
    trusted = place | {"certificate-authority-data": b64(authority.cert_pem.bytes())}
    async with connect(write_kubeconfig(trusted, user), None, read_only=True) as api:
        assert await api.cluster_uid() == "client.test"
    async with connect(write_kubeconfig(place, user), None, read_only=True) as api:
        with pytest.raises(BadInput, match="is not trusted"):
            await api.cluster_uid()


def b64(data):
    return base64.b64encode(data).decode()


async def test_the_first_file_of_a_list_chooses_the_context(write_kubeconfig, monkeypatch, tmp_path):
    files = [write_kubeconfig({"server": f"https://127.0.0.1:{port}"}, {}, f"c{port}") for port in (1, 2)]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "absent", *files])))
    for context, server in ((None, "https://127.0.0.1:1"), ("c2", "https://127.0.0.1:2")):
        async with connect(None, context, read_only=True) as api:
            assert api.server == server


async def refusal(path, context=None):
    with pytest.raises(BadInput) as caught:
        async with connect(path, context, read_only=True):
            pass
    message = str(caught.value)
    assert SECRET not in message and "\n" not in message
    return message


@pytest.mark.parametrize(
    ("place", "user", "expected"),
    [
        ({}, {"token": SECRET}, "must be a URL"),
        ({"server": f"https://me:{SECRET}@127.0.0.1:1"}, {}, "must be a URL"),
        (NOWHERE | {"certificate-authority": "absent.crt"}, {"token": SECRET}, "absent.crt"),
        (NOWHERE | {"certificate-authority-data": b64(b"junk")}, {}, "not PEM"),
        (NOWHERE, {"client-key-data": SECRET}, "not valid base64"),
        (NOWHERE, {"token": f"{SECRET}\nX: y"}, "no usable token"),
        (NOWHERE, {"tokenFile": "absent"}, "cannot read the token file"),
        (NOWHERE, {"auth-provider": {"config": {"id-token": SECRET}}}, "not supported"),
        (NOWHERE, {"exec": {"args": [SECRET]}}, "exec section"),
        (NOWHERE, {"exec": {"apiVersion": "v1", "command": "./absent", "installHint": "Get\nit."}}, "Get it."),
        (NOWHERE, shell(f"echo {SECRET}; echo {SECRET} >&2; exit 3"), "status 3"),
        (NOWHERE, shell(f"echo {SECRET}"), "no ExecCredential"),
        (NOWHERE, shell("""echo '{"status": {}}'"""), "neither a token"),
    ],
)
async def test_a_bad_entry_gets_one_line_with_no_secret(write_kubeconfig, place, user, expected):
    assert expected in await refusal(write_kubeconfig(place, user))


@pytest.mark.parametrize(
    ("text", "expected"),
    [("", "no current-context"), (f'a: b\ntoken: "{SECRET}', "line 2"), (SECRET, "is not a kubeconfig")],
)
async def test_a_bad_file_gets_one_line_with_no_secret(tmp_path, text, expected):
    (tmp_path / "config").write_text(text)
    assert expected in await refusal(tmp_path / "config")


async def test_an_unknown_context_lists_the_known_ones(write_kubeconfig):
    assert "no context named 'prod'. It has: config" in await refusal(write_kubeconfig(NOWHERE, {}), "prod")


async def test_a_plugin_that_hangs_is_ended(write_kubeconfig, monkeypatch):
    monkeypatch.setattr(credentials, "PLUGIN_TIMEOUT_SECONDS", 0.2)
    assert "did not finish" in await refusal(write_kubeconfig(NOWHERE, shell("sleep 300; true")))
