import socket
from urllib.parse import urlsplit

import psutil
import pytest

from rlhf_ray.config import PageOptions
from rlhf_ray.errors import UserError
from rlhf_ray.labeling.address import check_page, choose_port, direct_url


def test_a_used_port_is_refused_when_asked_for_and_passed_over_when_remembered():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with pytest.raises(UserError, match=f"Port {port} is already in use"):
            check_page(PageOptions(port=port))
        assert choose_port(PageOptions(), used_before=port) != port
    assert choose_port(PageOptions(), used_before=port) == port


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
