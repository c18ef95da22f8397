"""The page as a Ray actor."""

import os
import pickle
import socket
import sys
from pathlib import Path

import httpx
import psutil
import pytest
import ray
from playwright.sync_api import expect

from rlhf_ray.config.config import Config, PageOptions
from rlhf_ray.errors import UserError
from rlhf_ray.storage.run_folder import Run
from rlhf_ray.web.access import invitations
from rlhf_ray.web.teacher import open_page
from tests.browser import open_link, submit_ranking, wait_until_playing
from tests.web.support import client, filmed_query, stored_answers

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture
def run(tmp_path):
    return Run.create(Config(env="CartPole-v1", out=tmp_path / "run"))


@pytest.fixture
def stand_in_tunnel(tmp_path, monkeypatch):
    """Gradio's own tunnel code runs, but finds our program where it keeps frpc."""
    from gradio.tunneling import BINARY_FILENAME

    program = tmp_path / "gradio" / "frpc" / BINARY_FILENAME
    program.parent.mkdir(parents=True)
    source = Path(__file__).with_name("stand_in_tunnel.py").read_text()
    program.write_text(f"#!{sys.executable}\n{source}")
    program.chmod(0o755)
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    with socket.create_server(("127.0.0.1", 0)) as server:  # or Gradio would look up its own
        monkeypatch.setenv("GRADIO_SHARE_SERVER_ADDRESS", f"127.0.0.1:{server.getsockname()[1]}")
        yield


def test_a_killed_actor_comes_back_at_the_same_address_and_loses_nothing(run, browser, capfd):
    personal = invitations.invite(run, "labeller-1")  # before the page was ever served
    with open_page(run, PageOptions()) as people:
        for key in "ab":
            people.ask(*filmed_query(key))
        people.announce()
        assert f"Labelling page: {people.link}\nOwner's view:" in capfd.readouterr().err
        page = open_link(browser, personal)
        wait_until_playing(page, 3)
        submit_ranking(page, "123")
        wait_until_playing(page, 3)

        actor = psutil.Process(ray.get(people.actor.__ray_call__.remote(lambda _: os.getpid())))
        pages_port = httpx.URL(people.link).port
        listeners = [c.laddr for c in actor.net_connections() if c.status == "LISTEN"]
        assert ("127.0.0.1", pages_port) in listeners
        actor.kill()
        page.keyboard.type("321\n")
        teacher = pickle.loads(pickle.dumps(people))
        assert [query.key for query in teacher.queries({"a"})] == ["b"]

        expect(page.locator("#answered")).to_contain_text("2 answers")
        assert [answer.query for answer in teacher.answers()] == ["a", "b"]
        assert teacher.open_queries() == []
    expect(page.locator("#message-title")).to_have_text("Stopped for now")
    with pytest.raises(httpx.ConnectError):
        client(people.link).get("")


def test_sharing_goes_through_the_tunnel_behind_the_same_tokens(run, browser, stand_in_tunnel):
    with open_page(run, PageOptions(share=True, host="127.0.0.2")) as people:
        people.ask(*filmed_query("a"))
        people.announce()
        personal = invitations.invite(run, "labeller-1")
        assert {httpx.URL(link).host for link in (people.link, personal)} == {"127.0.0.3"}
        assert client(personal).get("../api/hello").status_code == 403
        page = open_link(browser, personal)
        wait_until_playing(page, 3)
        submit_ranking(page, "123")

    assert [answer.labeller for answer in stored_answers(run)] == ["labeller-1"]
    with pytest.raises(httpx.ConnectError):
        client(personal).get("")
    assert httpx.URL(invitations.invite(run, "labeller-2")).host == "127.0.0.2"


def test_a_failed_tunnel_is_reported_and_the_page_stays(run, stand_in_tunnel, monkeypatch, capfd):
    monkeypatch.setenv("STAND_IN_FAILS", "1")
    with open_page(
        run, PageOptions(share=True), run.config.replace(answers_per_query="everyone")
    ) as people:
        people.announce()
        assert client(people.link).get("").status_code == 200
    printed = capfd.readouterr().err
    [warning] = [line for line in printed.splitlines() if "tunnel failed" in line]
    assert "the stand-in refuses" in warning
    assert "nobody is yet" in printed


def test_a_page_that_cannot_start_is_an_error_and_not_a_hang(run, monkeypatch):
    monkeypatch.setattr("rlhf_ray.web.teacher.choose_port", lambda *_: 1)
    with open_page(run, PageOptions(host="")) as people, pytest.raises(UserError) as error:
        people.announce()
    assert "could not start: Can't listen on" in str(error.value)


def test_a_user_error_inside_the_page_arrives_as_itself(run):
    def fill_the_disk(page):
        def refuse(*_):
            raise UserError("The disk is full: make room.")

        page._store.database.run = refuse

    with open_page(run, PageOptions()) as people:
        ray.get(people.actor.__ray_call__.remote(fill_the_disk))
        with pytest.raises(UserError) as error:
            people.answers()
    assert str(error.value) == "The disk is full: make room."


def test_a_page_that_moves_says_so(run, capfd, monkeypatch):
    monkeypatch.setattr("rlhf_ray.web.teacher._start_actor", lambda *_: None)
    monkeypatch.setattr("rlhf_ray.web.teacher._stop_actor", lambda _: None)
    link = invitations.invite(run, "labeller-1")
    with open_page(run, PageOptions()):
        assert "moved" not in capfd.readouterr().err
    with open_page(run, PageOptions(host="127.0.0.2")):
        assert f"earlier links lead to {link.rsplit('/', 2)[0]}," in capfd.readouterr().err
