"""The pages behind nginx with HTTPS and a path prefix, set up as the guide shows."""

import re
import subprocess
from contextlib import contextmanager

from playwright.sync_api import expect

from rlhf_ray.config.config import PageOptions
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.web.access import invitations
from rlhf_ray.web.access.address import choose_port
from tests.browser import open_link, press, submit_ranking, wait_until_playing
from tests.support import ROOT, is_listening, running, wait_for
from tests.web.support import press_ctrl_c, printed_link

SERVER = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {{}}
http {{
  access_log off;
  client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
  uwsgi_temp_path .; scgi_temp_path .;
  server {{
    listen 127.0.0.1:{port} ssl;
    ssl_certificate cert.pem; ssl_certificate_key key.pem;
    {location}
  }}
}}
"""


@contextmanager
def nginx(folder, page_port):
    """Yields the public URL."""
    folder.mkdir()
    port, guide = choose_port(PageOptions()), (ROOT / "docs/labelling.md").read_text()
    location = re.search(r"```nginx\n(.*?)```", guide, re.DOTALL)[1].replace("8000", str(page_port))
    (folder / "nginx.conf").write_text(SERVER.format(port=port, location=location))
    certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=localhost -keyout key.pem"
    subprocess.run([*certify.split(), "-out", "cert.pem"], cwd=folder, check=True)
    process = subprocess.Popen(["nginx", "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: is_listening(port, process))
        yield f"https://localhost:{port}/rank"
    finally:
        process.terminate()
        process.wait()


def test_ranking_and_recording_work_through_nginx(serve, browser, tmp_path):
    site, log, demos = serve(), tmp_path / "log", tmp_path / "demos"
    with nginx(tmp_path / "nginx", site.port) as public:
        link = invitations.invite(site.run, "labeller-1", public)
        page = open_link(browser, link, ignore_https_errors=True)
        wait_until_playing(page, 3)
        submit_ranking(page, "123")
        assert [answer.labeller for answer in site.store.answers()] == ["labeller-1"]
        page.goto("about:blank")
        site.cut_off()

        sockets = []
        page.on("websocket", lambda opened: sockets.append(opened.url))
        options = ("--env", "CartPole-v1", "--port", site.port, "--public-url", public)
        with running(log, "record", "--out", demos, *options, start_new_session=True) as record:
            page.goto(printed_link(log, record, "Play here"))
            press(page, "Start")
            page.get_by_role("button", name="Keep").click()
            expect(page.locator("#recorded")).to_contain_text("1 episode")
            assert press_ctrl_c(record) == 0
    assert sockets[0].startswith(public.replace("https", "wss"))
    assert len(read_episodes(str(demos))) == 1
