"""Ranking on a laptop, and on a phone held either way."""

import pytest
from playwright.sync_api import expect

from rlhf_ray.web.access import invitations
from tests.browser import assert_on_screen, open_link, press, submit_ranking, wait_until_playing
from tests.web.support import filmed_query, positions_on_screen, ranks_as_shown, videos

CONTROLS = "#work :is(button, select, input):visible"


def start(browser, link, screen, clips=3):
    page = open_link(browser, link, **screen)
    wait_until_playing(page, clips)
    return page


def test_every_size_of_query_fits_with_its_labels_outside_the_pictures(serve, browser, screen):
    site = serve(queries=0, instructions="Prefer a soft landing between the flags. " * 3)
    for clips in (2, 5, 8):
        site.store.add_query(*filmed_query(f"of-{clips}", clips))
    page = open_link(browser, site.link, **screen)
    for clips in (2, 5, 8):
        wait_until_playing(page, clips)
        page.keyboard.type("12345678"[:clips])
        assert_on_screen(page, "#hint", "#order", ".pick", ".place", CONTROLS)
        for tile in page.locator(".tile").all():
            picture = tile.locator("video").bounding_box()
            for label in tile.locator(".caption, .enlarge:visible").all():
                assert label.bounding_box()["y"] >= picture["y"] + picture["height"] - 1
        if clips == 2:
            assert min(videos(page, "clientWidth")) > 0.65 * min(screen["viewport"].values())
        submit_ranking(page, "")


def test_a_thumbnail_is_enlarged_and_not_ranked(serve, browser, screen):
    page = start(browser, serve().link, screen)
    press(page, "Enlarge clip 1")
    press(page, "Clip 3")
    expect(page.locator(".enlarged .number")).to_have_text("3")
    assert_on_screen(page, ".pick")
    expect(page.locator("#ranking")).to_have_value("")
    press(page, "Clip 3")
    expect(page.locator("#ranking")).to_have_value("3")


def test_what_is_marked_is_what_is_sent(serve, browser, screen):
    site = serve(clips=2)
    site.store.add_query(*filmed_query("four", 4))
    page = open_link(browser, site.link, **screen)
    for taps, marks, ranks in [
        (["Clip 1", "Clip 2"], ["", "Better"], [2, 1]),
        (
            ["Clip 3", "Clip 1", "Tie 3 & 1", "Clip 4"],
            ["=1st", "4th", "=1st", "3rd"],
            [1.5, 4, 1.5, 3],
        ),
    ]:
        wait_until_playing(page, len(ranks))
        shown = positions_on_screen(page)
        for name in taps:
            press(page, name)
        expect(page.locator(".place")).to_have_text(marks)
        submit_ranking(page, "")
        assert ranks_as_shown(site.store.answers()[-1], shown) == ranks


def test_short_clips_are_slowed_and_each_says_when_it_ended(serve, browser, screen):
    site = serve(queries=0)
    site.store.add_query(*filmed_query("brief", fps=50))
    page = start(browser, site.link, screen)
    assert max(videos(page, "duration")) == pytest.approx(0.4)
    assert videos(page, "playbackRate") == pytest.approx([0.2] * 3)
    expect(page.locator("#time")).to_contain_text("slowed 5.0")

    page.get_by_label("Position").fill("1")
    endings = [f"ended at {seconds:.1f} s" for seconds in videos(page, "duration")]
    expect(page.locator(".ended:visible")).to_have_text(endings)
    page.get_by_label("Position").fill("0.6")
    expect(page.locator(".ended:visible")).to_have_text(["ended at 0.2 s"])


def test_the_keys_outlive_the_speed_menu_and_the_slider(serve, browser, screen):
    site = serve(queries=2, clips=2)
    page = open_link(browser, site.link, **screen)
    for control in (page.get_by_label("Speed"), page.get_by_label("Position")):
        wait_until_playing(page, 2)
        shown = positions_on_screen(page)
        control.focus()
        page.keyboard.press("ArrowRight")
        control.focus()
        submit_ranking(page, "")
        assert ranks_as_shown(site.store.answers()[-1], shown) == [2, 1]
    expect(page.get_by_label("Speed")).to_have_value("1")


def test_undo_after_a_reload_takes_back_the_last_tap(serve, browser, screen):
    page = start(browser, serve(clips=4).link, screen, 4)
    for name in ("Clip 2", "Clip 4", "Clip 1", "Clip 2, 1st"):
        press(page, name)
    page.reload()
    expect(page.locator("#ranking")).to_have_value("41")
    press(page, "Undo")
    expect(page.locator("#ranking")).to_have_value("241")


def test_a_labeller_goes_back_and_changes_an_answer(serve, browser, screen):
    site = serve(queries=3)
    page = start(browser, site.link, screen)
    first = positions_on_screen(page)
    for ranking in ("1=23", "?"):
        submit_ranking(page, ranking)
        wait_until_playing(page, 3)

    press(page, "Go back")
    expect(page.locator("#order")).to_have_text("Can't tell")
    press(page, "Go back")
    expect(page.locator("#order")).to_have_text("1=2>3")
    assert_on_screen(page, "#revising", ".pick", CONTROLS)
    assert positions_on_screen(page) == first
    press(page, "Undo")
    submit_ranking(page, "321")

    expect(page.locator("#revising")).to_be_hidden()
    changed = next(each for each in site.store.answers() if each.query == "secret-key-0")
    assert ranks_as_shown(changed, first) == [3, 2, 1]
    assert site.store.database.run("SELECT query FROM replaced_answers") == [("secret-key-0",)]
    expect(page.locator("#progress-text")).to_have_text("2 of 3 rankings done")


def test_no_more_is_promised_after_the_last_answer_and_no_jargon_is_used(serve, browser, screen):
    site = serve()
    site.page.publish("waiting", 1)
    page = start(browser, site.link, screen)
    press(page, "Help")
    words = page.locator("#app").inner_text().lower()
    assert "each clip is one of its tries" in words
    assert "quer" not in words and "agent" not in words
    press(page, "Close")
    submit_ranking(page, "123")
    expect(page.locator("#message")).to_have_text("All done That was the last ranking. Thank you!")


def test_a_page_that_was_offline_at_the_end_stops_promising_clips(serve, browser, screen):
    site = serve(queries=0)
    page = open_link(browser, site.link, **screen)
    expect(page.locator("#message-title")).to_have_text("Waiting for the next clips")
    site.cut_off()
    expect(page.locator("#warning")).to_contain_text("No connection")
    page.evaluate("const now = Date.now; Date.now = () => now() + 30_000")
    expect(page.locator("#message-detail")).to_contain_text("It has probably finished")
    expect(page.locator("#warning")).to_be_hidden()
    site.start()


def test_an_unsent_answer_on_a_revoked_link_is_owned_up_to_and_kept(serve, browser, screen):
    site = serve()
    page = start(browser, site.invite("labeller-1"), screen)
    shown = positions_on_screen(page)
    page.context.set_offline(True)
    page.keyboard.type("231\n")
    expect(page.locator("#warning")).to_contain_text("1 answer will be sent")
    invitations.revoke(site.run, "labeller-1")
    page.context.set_offline(False)
    expect(page.locator("#message-detail")).to_contain_text("1 answer of yours didn't get through")
    assert site.store.answers() == []

    page.goto(site.invite("labeller-1"))
    expect(page.locator("#answered")).to_contain_text("1 answer")
    assert ranks_as_shown(site.store.answers()[0], shown) == [3, 1, 2]
