"""The ranking view, in Chromium."""

import pytest
from playwright.sync_api import expect

from rlhf_ray.web.access import invitations
from rlhf_ray.web.ranking import leases
from tests.browser import new_page, open_link, press, submit_ranking, wait_until_playing
from tests.web.support import (
    EPSILON,
    REWARD,
    filmed_query,
    positions_on_screen,
    ranks_as_shown,
    videos,
)

PHONE = {"viewport": {"width": 360, "height": 680}, "has_touch": True, "is_mobile": True}


def test_a_typed_ranking_is_previewed_and_lands_on_the_clips_that_were_shown(serve, browser):
    site = serve(queries=3, clips=5)
    page = open_link(browser, site.link)
    wait_until_playing(page, 5)
    first = positions_on_screen(page)

    page.keyboard.type("3319")
    page.keyboard.press("Enter")  # incomplete
    expect(page.locator("#hint")).to_have_text("There is no clip 9.")
    page.keyboard.type("4")
    page.keyboard.press("Backspace")
    page.keyboard.type("=52")
    expect(page.locator("#order")).to_have_text("3>1=5>2>4")
    assert site.store.answers() == []
    submit_ranking(page, "4")
    page.keyboard.press("Enter")  # a second submit
    wait_until_playing(page, 5)
    second = positions_on_screen(page)
    page.get_by_label("Ranking: clip numbers").fill("11")
    expect(page.locator("#hint")).to_have_text("Clip 1 is there twice.")
    page.get_by_label("Ranking: clip numbers").fill("")
    submit_ranking(page, "5 > 4 > 3 > 2 > 1")
    wait_until_playing(page, 5)
    page.get_by_label("Ranking: clip numbers").blur()
    submit_ranking(page, "?")

    tied, typed, unsure = site.store.answers()
    assert ranks_as_shown(tied, first) == [2.5, 4, 1, 5, 2.5]
    assert ranks_as_shown(typed, second) == [5, 4, 3, 2, 1]
    assert unsure.ranks is None
    assert tied.seconds > 0
    expect(page.locator("#progress-text")).to_have_text("3 of 3 rankings done")


def test_eight_clips_are_ranked_by_tapping_on_a_dark_phone(serve, browser):
    site = serve(clips=8)
    page = open_link(browser, site.link, color_scheme="dark", **PHONE)
    wait_until_playing(page, 8)
    shown = positions_on_screen(page)

    for control in page.locator("#work button:visible, #work select, #scrub").all():
        box = control.bounding_box()
        assert 0 <= box["x"] <= 360 - box["width"] and box["y"] + box["height"] <= 680
    expect(page.locator("#app")).to_have_css("background-color", "rgb(15, 18, 24)")
    for name in ["Clip 4", "Clip 8", "Clip 4, 1st", "Clip 7", "Tie 8 & 7", "Clip 1", "Undo"]:
        press(page, name)
    for clip in "65432":
        press(page, f"Clip {clip}")
    expect(page.locator("#order")).to_have_text("8=7>6>5>4>3>2>1")
    press(page, "Submit")

    expect(page.locator("#answered")).to_contain_text("1 answer")
    assert ranks_as_shown(site.store.answers()[0], shown) == [8, 7, 6, 5, 4, 3, 1.5, 1.5]


def test_two_clips_take_left_right_and_equal(serve, browser):
    site = serve(queries=3, clips=2)
    page = open_link(browser, site.link)
    choices = [
        (lambda: page.keyboard.press("ArrowLeft"), [1, 2]),
        (page.get_by_role("button", name="2 is better").click, [2, 1]),
        (page.get_by_role("button", name="Equal", exact=True).click, [1.5, 1.5]),
    ]
    for choose, ranks in choices:
        wait_until_playing(page, 2)
        shown = positions_on_screen(page)
        choose()
        submit_ranking(page, "")
        assert ranks_as_shown(site.store.answers()[-1], shown) == ranks


def test_tab_and_space_are_enough_and_every_control_has_a_name(serve, browser):
    site = serve(clips=2)
    page = open_link(browser, site.link)
    wait_until_playing(page, 2)
    shown = positions_on_screen(page)

    for role in ("button", "slider", "combobox", "textbox", "progressbar"):
        assert page.get_by_role(role).count() > 0
        assert f"- {role}\n" not in page.locator("#app").aria_snapshot() + "\n"
        assert f"- {role}:" not in page.locator("#app").aria_snapshot()
    for name in ("Clip 2", "Submit"):
        control = page.get_by_role("button", name=name, exact=True)
        for _ in range(30):
            if not control.evaluate("control => control === document.activeElement"):
                page.keyboard.press("Tab")
        page.keyboard.press("Space")

    expect(page.locator("#answered")).to_contain_text("1 answer")
    assert ranks_as_shown(site.store.answers()[0], shown) == [2, 1]


def test_clips_hold_their_last_frame_loop_together_and_obey_the_controls(serve, browser):
    page = open_link(browser, serve(clips=3).link)
    wait_until_playing(page, 3)
    lengths, every = videos(page, "duration"), "[...document.querySelectorAll('#clips video')]"

    page.wait_for_function(f"{every}.every(v => v.ended)")
    page.wait_for_function(f"{every}.every(v => !v.paused && v.currentTime < 1)")
    page.get_by_label("Position").fill("0.6")
    expected = [min(1.2, length) for length in lengths]
    assert videos(page, "currentTime") == pytest.approx(expected, abs=0.05)  # half a frame
    assert all(videos(page, "paused"))

    page.get_by_label("Speed").select_option("4")
    assert videos(page, "playbackRate") == [4] * 3
    page.keyboard.type("[" * 9)
    assert videos(page, "playbackRate") == [0.5] * 3
    page.get_by_label("Enlarge clip 2").click()
    small, large, _ = videos(page, "clientWidth")
    assert large > 2 * small
    page.keyboard.press("Escape")
    assert len(set(videos(page, "clientWidth"))) == 1


def test_the_page_follows_the_run_from_waiting_to_finished(serve, browser):
    site = serve(queries=0)
    site.page.publish("training", 4)
    page = open_link(browser, site.link)
    expect(page.locator("#message-title")).to_have_text("Waiting for the next clips")
    expect(page.locator("#progress-text")).to_have_text("0 of 4 rankings done")

    site.store.add_query(*filmed_query("late"))
    wait_until_playing(page, 3)
    other = open_link(browser, site.link)
    expect(other.locator("#message-title")).to_have_text("You're up to date")

    site.page.publish("finished", 1)
    site.page.close()
    for told in (page, other):
        expect(told.locator("#message-title")).to_have_text("All done")
    with page.expect_event("requestfailed"):
        pass
    expect(page.locator("#warning")).to_be_hidden()


def test_a_query_goes_to_someone_else_when_its_page_is_left(serve, browser, monkeypatch):
    monkeypatch.setattr(leases, "RELOAD_SECONDS", 0)
    site = serve(lease_seconds=3_600)
    first = open_link(browser, site.link)
    wait_until_playing(first, 3)
    second = open_link(browser, site.link)
    expect(second.locator("#message-title")).to_have_text("You're up to date")

    first.goto("about:blank")
    wait_until_playing(second, 3)
    submit_ranking(second, "123")
    assert [answer.labeller for answer in site.store.answers()] == ["guest-2"]


def test_a_reload_and_a_dropped_connection_lose_nothing(serve, browser):
    site = serve(queries=2)
    page = open_link(browser, site.link)
    wait_until_playing(page, 3)
    shown = positions_on_screen(page)
    page.keyboard.type("2")

    clips = []
    page.on("requestfinished", lambda sent: "/api/clips/" in sent.url and clips.append(sent))
    page.reload()
    wait_until_playing(page, 3)
    assert positions_on_screen(page) == shown
    expect(page.get_by_label("Ranking: clip numbers")).to_have_value("2")
    while len(clips) < 6:
        page.wait_for_timeout(50)

    site.cut_off()
    page.keyboard.type("31\n")
    wait_until_playing(page, 3)  # the next query was loaded ahead
    page.keyboard.type("123\n")
    expect(page.locator("#warning")).to_contain_text("2 answers will be sent")
    page.goto("about:blank")
    site.start()
    page.goto(site.link)

    expect(page.locator("#answered")).to_contain_text("2 answers")
    answers = {answer.query: answer for answer in site.store.answers()}
    assert ranks_as_shown(answers["secret-key-0"], shown) == [3, 1, 2]
    assert {answer.labeller for answer in answers.values()} == {"guest-1"}


def test_words_stay_text_nothing_leaks_and_revoking_clears_the_page(serve, browser):
    words = "<img src=x onerror=alert(1)> ${1+1} {{7*7}} </script>"
    site = serve(instructions=words)
    page, replies, requests = new_page(browser), [], []
    page.on("requestfinished", lambda sent: replies.append(sent.response()))
    page.on("request", lambda sent: requests.append(sent.url))
    page.goto(site.invite(words))
    wait_until_playing(page, 3)

    expect(page.locator("#instructions")).to_have_text(words)
    expect(page.locator("#name")).to_have_text(words)
    assert page.locator("img").count() == 0
    assert all(url.removeprefix("blob:").startswith(site.url) for url in requests)
    assert [reply.url for reply in replies if not reply.ok] == []
    data = b"".join(reply.body() for reply in list(replies) if "/api/" in reply.url)
    assert b"ticket" in data
    for secret in ("epsilon", "secret-key", str(EPSILON), str(REWARD)):
        assert secret.encode() not in data

    invitations.revoke(site.run, words)
    expect(page.locator("#message-title")).to_have_text("Link not valid")
    assert page.locator("video").count() == 0


def test_the_page_works_under_a_proxys_own_address_and_path(serve, browser):
    site = serve()
    page, public = new_page(browser), "https://localhost:1/team/rank"

    def proxy(route):  # passes on neither the host nor the prefix
        assert route.request.url.startswith(public)
        route.fulfill(response=route.fetch(url=route.request.url.replace(public, site.url)))

    page.route("**/*", proxy)
    page.goto(invitations.invite(site.run, "labeller-1", public + "/"))
    wait_until_playing(page, 3)
    submit_ranking(page, "123")
    page.unroute_all(behavior="ignoreErrors")

    assert [answer.labeller for answer in site.store.answers()] == ["labeller-1"]


def test_an_answer_from_a_second_device_replaces_the_first(serve, browser):
    site = serve()
    link = site.invite("labeller-1")
    laptop, phone = open_link(browser, link), open_link(browser, link, **PHONE)
    for page in (laptop, phone):
        wait_until_playing(page, 3)
    shown = positions_on_screen(phone)
    phone.keyboard.type("3")

    submit_ranking(laptop, "123")
    submit_ranking(phone, "21")

    expect(phone.locator("#receipt")).to_have_text("Answer replaced ✓")
    [answer] = site.store.answers()
    assert (ranks_as_shown(answer, shown), answer.revision) == ([3, 2, 1], 1)
