"""Reads a database URL as psql does. asyncpg would send the parameters that it does not know to the server."""

import configparser
import logging
import os
import re
import ssl
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import parse_qsl, urlencode, urlsplit

from drainlog.errors import BadInput

MAX_URL_CHARS = 4096
IN_FILE = "file:"  # followed by the path of a file that holds the URL

_SCHEME = re.compile(r"postgres(?:ql)?(?:\+asyncpg)?://")
_PASSWORD_OPTION = re.compile(
    r"(^|[?&\s])((?:(?:ssl)?password|oauth_client_secret|scram_\w+_key)\s*=).*", re.IGNORECASE | re.DOTALL
)
_PASSWORD_BEFORE_HOST = re.compile(r"^((?:[\w+.-]+://)?+[^:]*:).*@", re.DOTALL)

# Each parameter's socket option and default. Without keepalives, a vanished server is awaited for ever.
_TCP_OPTIONS = {
    "keepalives_idle": ("TCP_KEEPIDLE", 10),
    "keepalives_interval": ("TCP_KEEPINTVL", 5),
    "keepalives_count": ("TCP_KEEPCNT", 3),
    "tcp_user_timeout": ("TCP_USER_TIMEOUT", 0),
}
_VERIFY = "Use sslmode=verify-full instead, which also proves who the server is."
# Demands that the driver cannot meet: the values that demand nothing, and what to do about any other.
_DEMANDS = {
    "channel_binding": (("disable", "prefer"), _VERIFY),
    "gssencmode": (("disable", "prefer"), _VERIFY),
    "require_auth": ((), _VERIFY),
    "requirepeer": ((), "Keep the socket in a directory that only the server's user can write to instead."),
    "sslcrldir": ((), "Put the revocation lists in one file, and name it with sslcrl."),
    "sslcertmode": (("allow",), "A client certificate is sent if there is one and the server asks for it."),
    "sslsni": (("1",), "The host's name is always sent. Connect by address to keep it back."),
    "min_protocol_version": (("3.0",), "Only protocol 3.0 is spoken."),
    "replication": (("0", "false", "off", "no"), "An ordinary connection is needed."),
    "hostaddr": ((), "Give the address as the host, or let the host's name resolve to it."),
}
# What changes nothing about safety, and the values that describe what happens anyway.
_IGNORED = {
    "client_encoding": ("utf8", "utf-8", "auto"),
    "gssdelegation": ("0",),
    "load_balance_hosts": ("disable",),
    "max_protocol_version": ("3.0", "3.2", "latest"),
    "sslcompression": ("0",),
    **dict.fromkeys(("sslkeylogfile", "scram_client_key", "scram_server_key"), ()),
    **dict.fromkeys(("oauth_issuer", "oauth_client_id", "oauth_client_secret", "oauth_scope"), ()),
}
_VARIABLES = {
    **{name: "PG" + name.upper().replace("_", "") for name in (*_DEMANDS, "sslmode", "sslrootcert", "requiressl")},
    "connect_timeout": "PGCONNECT_TIMEOUT",
    "application_name": "PGAPPNAME",
}
_NOT_FOR_THE_DRIVER = {
    *(*_TCP_OPTIONS, *_DEMANDS, *_IGNORED),
    *("connect_timeout", "keepalives", "application_name", "fallback_application_name", "requiressl", "ssl"),
}


class Address(NamedTuple):
    """Where and how to connect."""

    dsn: str  # with only what asyncpg reads, and settings for the server
    application_name: str
    timeout_seconds: int  # 0 if none is given
    keepalives: bool
    tcp_options: dict[str, int]  # by their names in `socket`


def redact(url: str) -> str:
    """Hides the password in a URL. Where a malformed URL leaves doubt, more is hidden."""
    with suppress(BadInput):
        url = _current(url)
    if len(url) > MAX_URL_CHARS:
        return f"a URL of {len(url)} characters"
    return _PASSWORD_BEFORE_HOST.sub(r"\1***@", _PASSWORD_OPTION.sub(r"\1\2***", url))


def parse_url(url: str) -> Address:
    """Raises ValueError for what is not a URL, and BadInput for a parameter that cannot be honoured."""
    base, written = _split(_current(url))
    given = _defaults(written.get("service")) | written
    try:
        _check_demands(given)
        passed = {name: value for name, value in written.items() if name not in _NOT_FOR_THE_DRIVER} | _tls(given)
        return Address(
            dsn=f"{base}?{urlencode(passed)}",
            application_name=given.get("application_name") or given.get("fallback_application_name") or "drainlog",
            timeout_seconds=_number(given, "connect_timeout", 0),
            keepalives=_number(given, "keepalives", 1) != 0,
            tcp_options={option: _number(given, name, 0) or usual for name, (option, usual) in _TCP_OPTIONS.items()},
        )
    except BadInput as error:
        raise BadInput(f"cannot use the database URL {redact(url)}: {error}") from None


def _current(url: str) -> str:
    """The URL itself, or what its file holds at this moment, so that a rotated password is used at once."""
    if not url.startswith(IN_FILE):
        return url
    path = Path(url.removeprefix(IN_FILE))
    try:
        if not path.is_file():  # a pipe could not be read again
            raise BadInput(f"cannot read the database URL from {path}: it is not a file. Check the path.")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            held = file.read(2 * MAX_URL_CHARS).strip()
    except OSError as error:
        raise BadInput(f"cannot read the database URL from {path}: {error.strerror}.") from None
    if not _SCHEME.match(held):  # it may be a bare password, so it is not quoted
        raise BadInput(f"{path} holds no database URL. Write it like postgresql://USER:PASSWORD@HOST/DATABASE.")
    return held


def _split(url: str) -> tuple[str, dict[str, str]]:
    scheme = _SCHEME.match(url)
    if not scheme or len(url) > MAX_URL_CHARS or "#" in url or not url.isprintable():
        raise ValueError("not a Postgres URL")
    base, _, parameters = f"postgresql://{url[scheme.end() :]}".partition("?")
    parts = urlsplit(base)
    # Part of an unescaped password would be taken for a host or database, and be quoted in errors.
    if "@" in parts.path or parts.netloc.count("@") > 1:
        raise ValueError("an unescaped password")
    return base, dict(parse_qsl(parameters.removesuffix("&"), strict_parsing=True))


def _defaults(service: str | None) -> dict[str, str]:
    """The parameters in the environment and the service file, where a demand counts as much as in the URL."""
    found = {name: value for name, variable in _VARIABLES.items() if (value := os.environ.get(variable))}
    if service := service or os.environ.get("PGSERVICE"):
        services = configparser.ConfigParser(interpolation=None)
        try:
            services.read(os.environ.get("PGSERVICEFILE") or os.path.expanduser("~/.pg_service.conf"))
        except configparser.Error:
            raise BadInput("the Postgres service file is malformed. Mend it, or do without a service.") from None
        if service in services:
            found |= {name: value for name, value in services[service].items() if value}
    return found


def _check_demands(given: dict[str, str]) -> None:
    for name, value in given.items():
        if name in _DEMANDS and value not in _DEMANDS[name][0]:
            raise BadInput(
                f"drainlog cannot honour {name}={value[:64]}, so it does not connect. {_DEMANDS[name][1]} "
                f"Take {name} out of the URL, the service file or {_VARIABLES[name]}."
            )
        if name in _IGNORED and value.lower() not in _IGNORED[name]:
            _say_ignored(name)


@cache
def _say_ignored(name: str) -> None:
    # Not structlog, which writes to stdout in the commands that do not configure it.
    logging.getLogger(__name__).warning("The database parameter %s is ignored.", name)


def _tls(given: dict[str, str]) -> dict[str, str]:
    """The sslmode and sslrootcert that the older spellings and `sslrootcert=system` come to."""
    mode = given.get("sslmode")
    if given.get("ssl", "true") != "true":
        raise BadInput("ssl can only be true. Use sslmode.")
    if ("ssl" in given or given.get("requiressl", "").startswith("1")) and mode in (None, "disable", "allow", "prefer"):
        mode = "require"
    if given.get("sslrootcert") != "system":
        return {"sslmode": mode} if mode else {}
    if mode not in (None, "verify-full"):
        raise BadInput("sslrootcert=system needs sslmode=verify-full, since anyone can get a public certificate.")
    bundle = ssl.get_default_verify_paths().cafile
    if bundle is None:
        raise BadInput("sslrootcert=system finds no file of trusted certificates. Name one in SSL_CERT_FILE.")
    return {"sslmode": "verify-full", "sslrootcert": bundle}


def _number(given: dict[str, str], name: str, default: int) -> int:
    if name not in given:
        return default
    if not re.fullmatch(r"[+-]?[0-9]{1,9}", given[name].strip()):
        raise BadInput(f"{name} must be a whole number.")
    return max(0, int(given[name]))
