"""Proxies, .netrc and old CAs, for the API server and the Webhook provider alike. Every name resolves to loopback."""

import datetime
import os
import socket
import ssl
from base64 import b64encode
from pathlib import Path

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from drainlog.errors import BadInput, DrainlogError
from drainlog.kube.client import connect
from drainlog.kube.outbound import tls_context
from drainlog.kube.proxies import proxy_for
from drainlog.model.actions import Discard
from drainlog.model.policy import Provider, ProviderType
from drainlog.providers import webhook
from drainlog.sandbox.ports import free_ports

HOST = "api.cluster.test"
PROXY = "http://proxy.test:3128"


@pytest.fixture(autouse=True)
def surroundings(monkeypatch):
    resolve = socket.getaddrinfo
    monkeypatch.setattr(aiohttp.connector, "DefaultResolver", aiohttp.ThreadedResolver)
    monkeypatch.setattr(socket, "getaddrinfo", lambda _, *rest, **options: resolve("127.0.0.1", *rest, **options))
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name == "NETRC":
            monkeypatch.delenv(name)
    tls_context.cache_clear()
    yield
    tls_context.cache_clear()


@pytest.fixture
def server(stack):
    """Starts a server, which can also stand for a plain HTTP proxy. Gives its port and the requests that it gets."""

    async def start(tls=None):
        requests = []

        async def answer(request):
            requests.append(request)
            return web.json_response({"metadata": {"uid": "u"}})

        app = web.Application()
        app.router.add_route("*", "/{path:.*}", answer)
        started = TestServer(app, host="127.0.0.1")
        await started.start_server(ssl=tls)
        stack.push_async_callback(started.close)
        return started.port, requests

    return start


@pytest.fixture(params=["API server", "webhook"])
def call(request, write_kubeconfig, monkeypatch):
    async def api_server(url, ca=None):
        config = write_kubeconfig({"server": url, "certificate-authority": ca and str(ca)}, {"token": "token"})
        async with connect(config, None, read_only=True) as api:
            await api.cluster_uid()

    async def provider(url, ca=None):
        monkeypatch.setenv(webhook.TOKEN_VARIABLE, "token")
        if ca:
            monkeypatch.setenv("SSL_CERT_FILE", str(ca))
        action = Discard(rule="test", node="a", node_uid="u", provider=Provider(ProviderType.WEBHOOK, url), key="k")
        async with connect(write_kubeconfig({"server": "http://127.0.0.1:1"}, {}), None, read_only=False) as api:
            await webhook.discard(api, action)

    return api_server if request.param == "API server" else provider


@pytest.mark.parametrize(
    ("no_proxy", "url", "direct"),
    [
        ("10.96.0.0/12", "https://10.100.0.1", True),
        ("10.96.0.1/12", "https://10.100.0.1", True),
        ("10.96.0.0/12", "https://10.112.0.1", False),
        ("10.96.0.0/12", "https://a.test", False),
        ("10.0.0.0/8, fd00::/8", "https://[fd00:1::1]:6443", True),
        ("fd00:0::1", "https://[fd00::1]", True),
        ("[fd00::1]:443", "https://[fd00::1]", True),
        ("10.0.0.1:6443", "https://10.0.0.1", False),
        ("0.1", "https://10.0.0.1", False),
        ("A.test", "https://a.TEST", True),
        ("a.test", "https://b.a.test", True),
        ("a.test", "https://ba.test", False),
        (".a.test", "https://a.test", False),
        ("*.a.test", "https://b.a.test", True),
        ("a.test:443", "https://a.test", True),
        ("a.test:443", "https://a.test:6443", False),
        ("b.test,*", "https://10.0.0.1", True),
        (",:443,10.0.0.0/99,[", "https://a.test", False),
        ("", "https://localhost", True),
        ("", "https://127.0.0.2", True),
        ("", "https://[::1]", True),
        ("", "http://a.test", True),
    ],
)
def test_no_proxy_is_read_as_kubectl_reads_it(monkeypatch, no_proxy, url, direct):
    monkeypatch.setenv("https_proxy", PROXY)
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(url) == (None if direct else PROXY)


async def test_the_proxy_is_used_unless_no_proxy_covers_the_host(call, server, monkeypatch):
    (port, direct), (proxy_port, proxied) = await server(), await server()
    monkeypatch.setenv("HTTP_PROXY", f"me:s3cret@127.0.0.1:{proxy_port}")
    await call(f"http://{HOST}:{port}/prefix")
    assert (len(direct), len(proxied)) == (0, 1)
    assert proxied[0].headers["Proxy-Authorization"] == f"Basic {b64encode(b'me:s3cret').decode()}"
    monkeypatch.setenv("NO_PROXY", "10.0.0.0/8,*.cluster.test")
    await call(f"http://{HOST}:{port}/prefix")
    assert (len(direct), len(proxied)) == (1, 1)


@pytest.mark.parametrize(
    ("proxy", "words"),
    [
        ("socks5://me:s3cret@127.0.0.1:{}", "HTTPS_PROXY names a socks5 proxy"),
        ("http://me:s3cret@127.0.0.1:port", "HTTPS_PROXY is not a URL"),
        ("http://me:s3cret@127.0.0.1:{}", "through the proxy 127.0.0.1:"),
    ],
)
async def test_a_proxy_that_cannot_be_used_is_named_without_its_password(call, monkeypatch, proxy, words):
    [port] = free_ports(1)
    monkeypatch.setenv("HTTPS_PROXY", proxy.format(port))
    with pytest.raises(DrainlogError, match=words) as raised:
        await call(f"https://{HOST}:{port}")
    assert "s3cret" not in str(raised.value)


async def test_the_kubeconfigs_proxy_comes_first_and_is_checked_too(server, write_kubeconfig, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    port, proxied = await server()
    cluster = {"server": f"http://{HOST}:{free_ports(1)[0]}", "proxy-url": f"http://127.0.0.1:{port}"}
    async with connect(write_kubeconfig(cluster, {}), None, read_only=True) as api:
        assert (await api.cluster_uid(), len(proxied)) == ("u", 1)
    with pytest.raises(BadInput, match="proxy-url names a socks5 proxy"):
        config = write_kubeconfig(cluster | {"proxy-url": f"socks5://127.0.0.1:{port}"}, {})
        async with connect(config, None, read_only=True):
            pass


async def test_netrc_is_not_read(call, server):
    (Path.home() / ".netrc").write_text("default login anonymous password me\n")
    port, requests = await server()
    await call(f"http://{HOST}:{port}")
    assert [request.headers["Authorization"] for request in requests] == ["Bearer token"]


def old_certificates(folder):
    """Makes a CA and a server's certificate with no key identifiers. Gives the CA's file and the server's context."""
    folder.mkdir()
    ca_key, key = ec.generate_private_key(ec.SECP256R1()), ec.generate_private_key(ec.SECP256R1())
    now, day, pem = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1), serialization.Encoding.PEM

    def issue(subject, owner, extension):
        names = (x509.Name.from_rfc4514_string(f"CN={name}") for name in ("kubernetes", subject))
        builder = x509.CertificateBuilder(*names, owner.public_key(), x509.random_serial_number(), now - day, now + day)
        return builder.add_extension(extension, critical=True).sign(ca_key, hashes.SHA256()).public_bytes(pem)

    (folder / "ca.crt").write_bytes(issue("kubernetes", ca_key, x509.BasicConstraints(ca=True, path_length=None)))
    (folder / "server.pem").write_bytes(
        issue("kube-apiserver", key, x509.SubjectAlternativeName([x509.DNSName(HOST)]))
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "server.pem")
    return folder / "ca.crt", context


async def test_a_ca_with_no_key_identifier_is_trusted_for_its_own_servers_only(call, server, tmp_path, monkeypatch):
    create = ssl.create_default_context

    def as_in_python_3_13(*arguments, **options):
        context = create(*arguments, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    (ca, tls), (_, other_tls) = old_certificates(tmp_path / "ours"), old_certificates(tmp_path / "other")
    (port, requests), (other_port, _) = await server(tls), await server(other_tls)
    await call(f"https://{HOST}:{port}", ca)
    for url in (f"https://{HOST}:{other_port}", f"https://other.test:{port}"):
        with pytest.raises(DrainlogError, match="is not trusted"):
            await call(url, ca)
    assert len(requests) == 1
