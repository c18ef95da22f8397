import socket
import threading
from urllib.parse import urlsplit

import psutil
import pytest

from rlhf_ray.config.config import PageOptions
from rlhf_ray.errors import UserError
from rlhf_ray.web.access import address
from rlhf_ray.web.access.address import check_page, choose_port, direct_url


@pytest.fixture
def held():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server, server.getsockname()[1]


def test_a_port_that_stays_taken_is_refused_and_never_swapped(held, monkeypatch):
    _, port = held
    monkeypatch.setattr(address, "PORT_PATIENCE_SECONDS", 0.1)
    monkeypatch.setattr(address, "OWN_PORT_PATIENCE_SECONDS", 0.1)
    with pytest.raises(UserError, match=f"Port {port} is already in use"):
        check_page(PageOptions(port=port))
    for options in (PageOptions(), PageOptions(port=port)):
        with pytest.raises(UserError, match=f"links lead to port {port}, which is taken"):
            choose_port(options, used_before=port)
    assert choose_port(PageOptions(port=0), used_before=port) != port


@pytest.mark.parametrize("is_asked_for", [False, True])
def test_a_port_that_a_dying_page_holds_is_waited_for(held, is_asked_for):
    server, port = held
    options = PageOptions(port=port if is_asked_for else None)
    threading.Timer(0.2, server.close).start()
    check_page(options)
    assert choose_port(options, used_before=port) == port


@pytest.mark.parametrize(
    "options",
    [
        {"host": ""},
        {"host": "a\0b"},
        {"public_url": "example.org"},
        {"public_url": "ftp://example.org"},
        {"public_url": "https://example.org:port"},
        {"public_url": "https://example.org/?page=1"},
        {"public_url": "https://example.org", "share": True},
    ],
)
def test_bad_options_name_the_flag(options):
    with pytest.raises(UserError, match=f"--{next(iter(options)).replace('_', '-')}"):
        check_page(PageOptions(**options))


def test_links_carry_an_address_that_a_browser_can_open():
    own = {entry.address for entries in psutil.net_if_addrs().values() for entry in entries}
    assert urlsplit(direct_url("0.0.0.0", 80)).hostname in own
    assert direct_url("::1", 80) == "http://[::1]:80"
