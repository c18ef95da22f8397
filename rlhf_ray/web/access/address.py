"""Where the page listens, and the address that its links carry."""

import errno
import ipaddress
import socket
import sys
import time
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from rlhf_ray.config.config import PageOptions
from rlhf_ray.errors import UserError
from rlhf_ray.web.access.tunnel import Tunnel

# After kill -9, the page's old process holds its port for a moment longer.
PORT_PATIENCE_SECONDS = 3.0
OWN_PORT_PATIENCE_SECONDS = 15.0  # for a port that is known to be the run's


class PortUnavailable(UserError):
    pass


def check_page(options: PageOptions) -> None:
    """Raise UserError unless a page can be served with these options."""
    if options.public_url is not None:
        checked_public_url(options.public_url)
        if options.share:
            raise UserError("--share and --public-url each give the page an address: choose one.")
    choose_port(options)


def checked_public_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not set(url) & set(" ?#@")
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url.rstrip("/")
    raise UserError(
        f"--public-url can't be {url!r}: give an address like https://example.org/rank."
    )


def choose_port(options: PageOptions, used_before: int | None = None) -> int:
    """The port asked for; else the one used before, so that old links work; else a free one."""
    port = (used_before or 0) if options.port is None else options.port
    is_own = port == used_before
    patience = OWN_PORT_PATIENCE_SECONDS if is_own else PORT_PATIENCE_SECONDS
    try:
        with bind_patiently(options.host, port, patience) as probe:
            return probe.getsockname()[1]
    except PortUnavailable:
        if not is_own:
            raise
        raise UserError(
            f"This run's links lead to port {port}, which is taken: free it, "
            "or choose another --port and send out new links."
        ) from None


def bind_patiently(host: str, port: int, seconds: float) -> socket.socket:
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(PortUnavailable):
            return bind(host, port)
        time.sleep(0.05)
    return bind(host, port)


def bind(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # Unless the protocol is named, asyncio leaves Nagle's algorithm on, which costs 40 ms a reply.
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    if sys.platform != "win32":  # there it would allow a port that is in use
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        if not host:  # which the socket would take for every address
            raise TypeError
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        if isinstance(error, OSError) and error.errno in (errno.EADDRINUSE, errno.EACCES):
            reason = "already in use" if error.errno == errno.EADDRINUSE else "reserved"
            raise PortUnavailable(
                f"Port {port} is {reason}: choose another --port, or leave it out."
            ) from None
        raise UserError(
            f"Can't listen on {host!r}: --host takes one of this machine's addresses, "
            "or 0.0.0.0 for all of them."
        ) from None
    return listener


def direct_url(host: str, port: int) -> str:
    """The page's address without a proxy or a tunnel."""
    if host in ("0.0.0.0", "::"):
        host = _network_address()
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def link(base_url: str, token: str) -> str:
    return f"{base_url}/{token}/"


def _network_address() -> str:
    """This machine as others on its network see it."""
    is_up = {name for name, stats in psutil.net_if_stats().items() if stats.isup}
    for name, entries in psutil.net_if_addrs().items():
        for entry in entries:
            if name in is_up and entry.family == socket.AF_INET:
                address = ipaddress.ip_address(entry.address)
                if not address.is_loopback and not address.is_link_local:
                    return entry.address
    return "127.0.0.1"


class PublicAddress:
    def __init__(self, options: PageOptions, port: int) -> None:
        # The address that outlasts this command: the tunnel's doesn't.
        self.lasting_url = direct_url(options.host, port)
        if options.public_url is not None:
            self.lasting_url = checked_public_url(options.public_url)
        self._tunnel = Tunnel(options.host, port) if options.share else None

    def resolve(self) -> tuple[str, str | None]:
        """The address for links, and a warning if the tunnel failed. Waits for the tunnel."""
        try:
            return self._tunnel.url() if self._tunnel else self.lasting_url, None
        except ConnectionError as error:
            warning = f"The public tunnel failed ({error}), so the page is not shared."
            return self.lasting_url, f"{warning} It still works at the address above."

    def close(self) -> None:
        if self._tunnel:
            self._tunnel.close()
