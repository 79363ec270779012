"""Where a daemon is."""

import ipaddress
import os
from urllib.parse import quote, urlsplit


def default_server() -> str:
    state_dir = os.environ.get("GLOVEBOX_STATE_DIR") or "/var/lib/glovebox/state"
    return os.environ.get("GLOVEBOX_SERVER") or f"{state_dir}/glovebox.sock"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_server(server: str) -> tuple[str, bool]:
    """Returns the gRPC target of a `--server` value, and whether it takes TLS."""
    scheme, found, rest = server.partition("://")
    if not found:
        scheme, rest = "", server
    if scheme == "unix" or (not scheme and ("/" in rest or rest.endswith(".sock"))):
        return "unix:" + quote(os.path.abspath(rest.removeprefix("unix:"))), False
    try:
        url = urlsplit("//" + rest.removesuffix("/"))
        host, port = url.hostname, url.port or (443 if scheme == "https" else None)
    except ValueError:
        host = port = None
    if not host or not port or url.path or scheme not in ("", "http", "https"):
        raise ValueError(
            f"GLOVEBOX_SERVER {server!r} is not known: give a socket's path, HOST:PORT or https://HOST:PORT"
        )
    if scheme == "http" and not _is_loopback(host):
        raise ValueError(f"GLOVEBOX_SERVER {server!r} would send the API key in the clear: use https://")
    return f"dns:///{url.netloc}" + ("" if url.port else f":{port}"), scheme == "https" or not _is_loopback(host)
