"""What the server gives and refuses, over HTTP."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rlhf_ray.errors import UserError
from rlhf_ray.web.access import gate, invitations
from rlhf_ray.web.access.tokens import Person
from tests.web.support import client, video


def visit(labeller):
    return labeller.post("api/visit", json={}).json()


def answer(labeller, ticket, order=([1], [2], [3])):
    return labeller.post("api/answer", json={"ticket": ticket, "order": order, "seconds": 1})


def test_nothing_is_served_without_a_valid_token(serve):
    site = serve()
    revoked = site.invite("labeller-1")
    ticket = visit(client(revoked))["current"]["ticket"]
    invitations.revoke(site.run, "labeller-1")

    for url in (site.url, f"{site.url}/{'0' * 32}/", revoked):
        stranger = client(url)
        for path in ("", "config", "api/hello", f"api/clips/{ticket}/1", "api/owner/overview"):
            assert stranger.get(path).status_code == 403
        assert answer(stranger, ticket).status_code == 403
    assert visit(client(site.link))["current"], "revoking frees the lease"
    with pytest.raises(UserError, match="Nobody called"):
        invitations.revoke(site.run, "labeller-2")


def test_links_are_stored_hashed_and_open_only_their_own_view(serve):
    site = serve()
    personal = site.invite("labeller-1")

    for link in (personal, site.link, site.owner_link):
        assert link.split("/")[-2].encode() not in site.run.feedback_path.read_bytes()
        assert client(link).get(link.rstrip("/"), follow_redirects=True).status_code == 200
    for link in (personal, site.link):
        for path in ("overview", "videos/newest.mp4", "delivered/1.mp4", "learned_reward.png"):
            assert client(link).get(f"api/owner/{path}").status_code == 403
    assert client(site.owner_link).post("api/visit", json={}).status_code == 403


@pytest.mark.parametrize("name", ["", "a\nb", "x" * 81, "owner", "shared", "guest-2"])
def test_unusable_names_are_refused(name):
    with pytest.raises(UserError, match=r"choose another|retype it"):
        invitations.invite(None, name)


def test_gradios_uploads_files_and_relays_are_out_of_reach(serve):
    site = serve()
    labeller = client(site.link)
    paths = [
        f"gradio_api/file={site.run.path / 'config.yaml'}",
        f"gradio_api/file={site.link}ui/icon.svg",
        f"gradio_api/proxy={site.link}ui/icon.svg",
        "gradio_api/queue/data",
        "openapi.json",
        "ui/%2e%2e/gate.py",
        "static/%2e%2e/%2e%2e/routes.py",
        "assets/%2e%2e/index.html",
    ]

    assert [labeller.get(path).status_code for path in paths] == [404] * len(paths)
    assert labeller.post("gradio_api/upload", files={"files": b"x"}).status_code == 404
    config = labeller.get("config")
    assert config.json()["analytics_enabled"] is False
    assert config.headers["Content-Security-Policy"].startswith("default-src 'self'")


def test_an_answer_counts_once_however_often_it_is_sent(serve):
    site = serve()
    labeller = client(site.link)
    ticket = visit(labeller)["current"]["ticket"]

    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: answer(labeller, ticket).json(), range(8)))

    assert sum(reply["counted"] for reply in replies) == len(site.store.answers()) == 1


def test_only_a_whole_ranking_of_ones_own_ticket_is_taken(serve):
    site = serve()
    labeller, other = client(site.link), client(site.link)
    ticket = visit(labeller)["current"]["ticket"]

    for order in ([], [[1], [2]], [[1, 1], [2]], [[0], [1], [2]], [[1, 2, 3, 4]], "123"):
        assert answer(labeller, ticket, order).status_code == 422
    for forged in ("1-00", "9" * 40, "é"):
        assert answer(labeller, forged).status_code == 422
    not_a_number = f'{{"ticket": "{ticket}", "order": null, "seconds": NaN}}'
    headers = {"Content-Type": "application/json"}
    assert labeller.post("api/answer", content=not_a_number, headers=headers).status_code == 422
    assert answer(other, ticket).status_code == 422
    assert other.get(f"api/clips/{ticket}/1").status_code == 422
    assert labeller.get(f"api/clips/{ticket}/0").status_code == 404
    assert site.store.answers() == []


def test_each_labeller_gets_an_order_of_their_own(serve):
    site, clips = serve(clips=8, answers_per_query=3), [video(n) for n in range(8)]
    orders = set()
    for labeller in (client(site.link) for _ in range(3)):
        ticket = visit(labeller)["current"]["ticket"]
        shown = [labeller.get(f"api/clips/{ticket}/{n}").content for n in range(1, 9)]
        assert sorted(shown) == sorted(clips)
        orders.add(tuple(shown))
    assert len(orders) > 1  # three alike has a chance of 1 in 1.6 billion


def test_large_and_hasty_requests_are_refused(serve, monkeypatch):
    monkeypatch.setattr(gate, "DATA_RATE", (0.001, 5.5))
    site = serve()
    hasty = client(site.link)

    assert hasty.post("api/answer", content=b" " * 70_000).status_code == 413
    assert hasty.post("api/answer", content=iter([b" " * 40_000] * 2)).status_code == 413
    assert [hasty.get("api/hello").status_code for _ in range(5)] == [200] * 3 + [429] * 2
    assert client(site.link).get("api/hello").status_code == 200


def test_the_rate_limit_refills(monkeypatch):
    limit, person = gate.RateLimit(per_second=2, burst=3), Person("guest", "guest-1")
    for now, allowed in [(0, 3), (1, 2), (100, 3)]:
        monkeypatch.setattr(gate.time, "monotonic", lambda now=now: now)
        assert sum(limit.allows(person) for _ in range(10)) == allowed
