"""The owner's view, in Chromium."""

import json
import shutil

import pytest
from PIL import Image
from playwright.sync_api import expect

from rlhf_ray.feedback.query import Answer
from tests.browser import new_page, open_link
from tests.support import ROOT
from tests.web.support import video

# As a browser treats a tab that has long been in the background.
IN_THE_BACKGROUND = """
    Object.defineProperty(document, "hidden", { get: () => window.isHidden });
    const later = setTimeout;
    window.setTimeout = (act, ms, ...rest) => later(act, window.isHidden ? 600_000 : ms, ...rest);
"""


def log(run, *rows):
    with run.history_path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def test_the_owner_sees_the_curve_and_the_team_as_they_change(serve, browser):
    site, name = serve(queries=2), "<b>labeller-1</b>"
    site.invite("labeller-3")
    site.store.add_answer(Answer("secret-key-0", name, (1, 2, 3), 4.0))
    site.store.add_answer(Answer("secret-key-1", name, None, 10.0))
    site.store.add_answer(Answer("secret-key-0", "labeller-2", (2, 1, 3), 5.0))
    log(site.run, *({"env_steps": step, "train/return": step / 10} for step in range(1_000)))
    page = open_link(browser, site.owner_link, viewport={"width": 360, "height": 680})

    rows = page.locator("#labellers tr")
    expect(rows.nth(0).locator("> *")).to_have_text(
        [name, "Manage", "2", "7.0 s", "67%", "\N{EN DASH}", "14.0 s", "1"]
    )
    expect(rows.nth(2).locator("th")).to_have_text("labeller-3")
    expect(page.locator("polyline")).to_have_count(1)
    expect(page.locator("#reward")).to_be_hidden()

    Image.new("RGB", (900, 20)).save(site.run.path / "learned_reward.png")
    site.run.snapshot_path(5).parent.mkdir()
    site.run.snapshot_path(5).write_bytes(b"broken")
    log(site.run, {"env_steps": 2_000, "eval/return": 150, "reward_model/held_out_accuracy": 0.8})
    site.page.publish("waiting", 2)

    expect(page.locator("#main-chart")).to_contain_text("Greedy return: 150")
    expect(page.locator("polyline")).to_have_count(3)
    expect(page.locator("#reward-picture")).to_be_visible()
    expect(page.locator("#state")).to_have_text("Waiting for answers")
    expect(page.locator("#policy-caption")).to_contain_text("0000000005.safetensors")
    assert page.locator("#app").evaluate("app => app.scrollWidth") == 360


def test_the_owner_sees_the_verdict_and_each_labeller_s_trust(serve, browser):
    site = serve(preset="preferences")
    site.store.add_answer(Answer("secret-key-0", "constructor", (1, 2, 3)))
    figures = {"env_steps": 9, "queries_answered": 1, "rankings_fitted": 1, "teacher_score": None}
    verdict = {"taught": False, "predicts_answers": False, "preferred_to_earlier": 0.25}
    more = {"held_out_accuracy": 0.5, "memory_would_help": False, "trust": {"constructor": 0.2}}
    site.run.save_summary(figures | verdict | more)
    page = open_link(browser, site.owner_link)
    expect(page.locator("#verdict h2")).to_have_text("Taught: no.")
    expect(page.locator("#verdict")).to_contain_text("earlier ones in 25% of pairs")
    expect(page.locator("#labellers td").nth(4)).to_have_text("20%")


@pytest.mark.parametrize("is_hidden", [True, False], ids=["background", "front"])
def test_the_view_shows_the_end_and_the_delivered_policy(serve, browser, screen, is_hidden):
    site = serve(env="tests.toy_envs:Line", env_kwargs={"sleep": 60})  # filming never ends
    site.page.publish("waiting", 1)
    site.run.snapshot_path(5).parent.mkdir()
    shutil.copy(ROOT / "tests/stored/v1-bonus/policy.safetensors", site.run.snapshot_path(5))
    log(site.run, *({"env_steps": step, "train/return": step} for step in (1, 2)))
    page = new_page(browser, **screen)
    page.add_init_script(IN_THE_BACKGROUND)
    page.goto(site.owner_link)
    expect(page.locator("#policy-caption")).to_have_text("Filming the newest policy…")
    for axis in ("Env steps", "Return"):
        expect(page.locator("#main-chart svg").get_by_text(axis, exact=True)).to_be_visible()
    page.evaluate("isHidden => (window.isHidden = isHidden)", is_hidden)

    site.run.video_path.write_bytes(video(0))
    site.run.report_path.write_text("<h1>The report</h1>")
    site.page.publish("finished", 1)
    site.page.close()

    expect(page.locator("#state")).to_have_text("Finished")
    expect(page.locator("#policy-caption")).to_have_text("As delivered")
    with page.expect_popup() as opened:
        page.get_by_role("link", name="Open the report").click()
    expect(opened.value.locator("h1")).to_have_text("The report")
