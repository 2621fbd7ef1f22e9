"""Finds the cluster and the credentials as kubectl does.

Files are merged here, because kubernetes-asyncio lets the last `current-context` win where kubectl takes the
first, and quotes whole user entries in its errors.
"""

import os
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import msgspec
import yaml
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config import ConfigException
from kubernetes_asyncio.config.incluster_config import SERVICE_HOST_ENV_NAME, InClusterConfigLoader
from kubernetes_asyncio.config.kube_config import KubeConfigLoader

from drainlog.errors import BadInput
from drainlog.kube.credentials import Credential, Plugin, Source, bearer, read_token_file, run_plugin
from drainlog.kube.proxies import checked_proxy

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
MAX_KUBECONFIG_BYTES = 16 * 2**20
_FILE_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class Access(NamedTuple):
    origin: str  # where it came from, for messages
    configuration: Configuration
    source: Source
    namespace: str = ""  # of this pod, if its service account is what gives access
    context: str = ""


class _Entry(msgspec.Struct):
    name: str
    cluster: dict[str, Any] | None = None
    context: dict[str, Any] | None = None
    user: dict[str, Any] | None = None


class _File(msgspec.Struct, rename="kebab"):
    current_context: str | None = None
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    users: list[_Entry] | None = None


async def find_access(kubeconfig: Path | None, context: str | None) -> Access:
    listed = [Path(part) for part in os.environ.get("KUBECONFIG", "").split(os.pathsep) if part]
    wanted = [path.expanduser() for path in ([kubeconfig] if kubeconfig else listed or [Path("~/.kube/config")])]
    found = [path for path in wanted if os.path.exists(path)]
    if found:
        origin = f"kubeconfig {', '.join(map(str, found))}"
        return await _from_files({path: _read(path) for path in found}, context, origin)
    # Someone who names a file or a context does not mean whichever cluster this happens to run in.
    if kubeconfig or listed or context or SERVICE_HOST_ENV_NAME not in os.environ:
        raise BadInput(f"there is no kubeconfig at {', '.join(map(str, wanted))}. Name one with --kubeconfig.")
    return _in_cluster()


def _in_cluster() -> Access:
    origin, token = f"the service account in {SERVICE_ACCOUNT}", SERVICE_ACCOUNT / "token"
    configuration, home = Configuration(), SERVICE_ACCOUNT / "namespace"
    try:
        InClusterConfigLoader(str(token), str(SERVICE_ACCOUNT / "ca.crt"), False).load_and_set(configuration)
        namespace = home.read_text().strip() if home.exists() else ""
    except (ConfigException, OSError, UnicodeError) as error:
        raise BadInput(f"cannot use {origin}: {error} Mount its token, or pass --kubeconfig.") from None
    return Access(origin, configuration, partial(read_token_file, token), namespace)


def _read(path: Path) -> _File:
    try:
        with path.open("rb") as file:
            text = file.read(MAX_KUBECONFIG_BYTES + 1)
        if len(text) > MAX_KUBECONFIG_BYTES:
            raise BadInput(f"kubeconfig {path} is larger than {MAX_KUBECONFIG_BYTES // 2**20} MiB.")
        return msgspec.convert(yaml.safe_load(text) or {}, _File)
    except OSError as error:
        raise BadInput(f"cannot read kubeconfig {path}: {error.strerror}.") from None
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is not a kubeconfig: {error}.") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)  # the error's own text quotes the line, which may hold a token
        raise BadInput(f"kubeconfig {path} is not valid YAML{f' at line {mark.line + 1}' if mark else ''}.") from None


def _section(files: dict[Path, _File], kind: str, name: object, origin: str) -> dict[str, Any]:
    """Returns the first cluster, context or user of that name, with its paths resolved against its own file."""
    entries = [(path, entry) for path, file in files.items() for entry in getattr(file, f"{kind}s") or ()]
    for path, entry in entries:
        if entry.name == name:
            section = {key: value for key, value in (getattr(entry, kind) or {}).items() if value not in (None, "")}
            folder = path.absolute().parent
            section |= {key: str(folder / str(section[key])) for key in _FILE_FIELDS if key in section}
            plugin = section.get("exec")
            if isinstance(plugin, dict) and os.sep in str(plugin.get("command")):
                section["exec"] = plugin | {"command": str(folder / str(plugin["command"]))}
            return section
    known = ", ".join(sorted({entry.name for _, entry in entries})) or "none"
    raise BadInput(f"{origin} has no {kind} named {name!r}. It has: {known}.")


async def _from_files(files: dict[Path, _File], name: str | None, origin: str) -> Access:
    name = name or next((file.current_context for file in files.values() if file.current_context), None)
    if not name:
        raise BadInput(f"{origin} has no current-context. Name one with --context.")
    context = _section(files, "context", name, origin)
    cluster = _section(files, "cluster", context.get("cluster", ""), origin)
    user = _section(files, "user", context["user"], origin) if "user" in context else {}
    for unsupported in ("auth-provider", "as"):
        if unsupported in user:
            raise BadInput(f"{origin}: `{unsupported}` is not supported. Use a token, a certificate or an exec plugin.")
    _check_server(cluster.get("server"), origin)
    if "proxy-url" in cluster:
        checked_proxy(str(cluster["proxy-url"]), f"{origin}: proxy-url")
    fixed = {key: value for key, value in user.items() if key not in ("exec", "tokenFile", "token")}
    chosen = {
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": fixed}],
    }
    configuration = Configuration()
    try:
        await KubeConfigLoader(chosen, active_context=name).load_and_set(configuration)
    except ConfigException as error:
        raise BadInput(f"{origin}: {error}.") from None
    except (ValueError, TypeError):
        raise BadInput(f"{origin}: a certificate or key of context {name!r} is not valid base64.") from None
    return Access(origin, configuration, _source(user, cluster, configuration, origin), context=name)


def _check_server(server: object, origin: str) -> None:
    try:
        url = urlsplit(server if isinstance(server, str) else "")
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0 and "@" not in url.netloc
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(f"{origin}: the cluster's server must be a URL like https://host:6443, with no password in it.")


def _source(user: dict[str, Any], cluster: dict[str, Any], configuration: Configuration, origin: str) -> Source:
    if "tokenFile" in user:
        return partial(read_token_file, Path(user["tokenFile"]))
    if "exec" in user and "token" not in user:
        try:
            return partial(run_plugin, msgspec.convert(user["exec"], Plugin), cluster)
        except msgspec.ValidationError as error:
            raise BadInput(f"{origin}: the user's exec section is wrong: {error}.") from None
    password = configuration.api_key.get("BearerToken", "")  # where the loader puts basic authentication too
    credential = Credential(bearer(str(user["token"]), origin) if "token" in user else password)

    async def unchanging() -> Credential:
        return credential

    return unchanging
