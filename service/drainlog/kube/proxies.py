"""Chooses the proxy for a URL as kubectl does.

aiohttp's `trust_env` is no substitute: it knows no CIDR in NO_PROXY, and takes credentials from .netrc.
"""

import os
from contextlib import suppress
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network
from urllib.parse import urlsplit

from yarl import URL

from drainlog.errors import BadInput

_DEFAULT_PORTS = {"http": 80, "https": 443}


def proxy_for(url: str) -> str | None:
    """Returns the proxy that the environment names for the URL, or None to connect directly."""
    target = urlsplit(url)
    host, port = target.hostname or "", target.port or _DEFAULT_PORTS.get(target.scheme)
    variable, proxy = _variable(f"{target.scheme}_proxy")
    address = _address(host)
    if not proxy or host == "localhost" or (address and address.is_loopback):
        return None
    if any(_covers(entry.strip(), host, port) for entry in _variable("no_proxy")[1].lower().split(",")):
        return None
    return checked_proxy(proxy if "://" in proxy else f"http://{proxy}", variable)


def checked_proxy(proxy: str, origin: str) -> str:
    """Returns the proxy's URL if it can be used. No error quotes it, since it may hold a password."""
    try:
        url = URL(proxy)
        scheme = url.scheme if url.host else ""
    except ValueError:
        scheme = ""
    if not scheme:
        raise BadInput(f"{origin} is not a URL like http://proxy:3128.")
    if scheme not in _DEFAULT_PORTS:
        raise BadInput(
            f"{origin} names a {scheme} proxy, which drainlog cannot use. Name an http or https one, or none."
        )
    return proxy


def through(proxy: str | None) -> str:
    """Words the route for an error message, without the proxy's password."""
    return f" through the proxy {URL(proxy).host_port_subcomponent}" if proxy else ""


def _variable(name: str) -> tuple[str, str]:
    """Returns the spelling that is set, upper case first, and its value."""
    spelling = name.upper() if os.environ.get(name.upper()) else name
    return spelling, os.environ.get(spelling, "").strip()


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        return ip_address(host)
    except ValueError:
        return None


def _covers(entry: str, host: str, port: int | None) -> bool:
    """Whether one entry of NO_PROXY covers the host. A malformed entry covers nothing."""
    if entry == "*":
        return True
    address = _address(host)
    with suppress(ValueError):
        network = ip_network(entry, strict=False)
        return address is not None and address in network
    try:
        parts = urlsplit(f"//{entry}")
        if not parts.hostname or parts.path or parts.port not in (None, port):
            return False
    except ValueError:
        return False
    if address:
        return address == _address(parts.hostname)
    domain = parts.hostname.removeprefix("*")
    return host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
