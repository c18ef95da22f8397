"""An owner teaches and steers a run from the page, through the real commands."""

import json
from contextlib import closing

from playwright.sync_api import expect

from rlhf_ray import Run
from rlhf_ray.feedback.store import Store
from tests.browser import (
    SCREENS,
    assert_on_screen,
    open_link,
    press,
    submit_ranking,
    wait_until_playing,
)
from tests.support import config_file, resting_place, running, teaching, wait_for
from tests.toy_envs import prefers_the_left, prefers_the_target
from tests.web.support import best_first, press_ctrl_c, printed_link


def rank(page, run, wish=prefers_the_target):
    wait_until_playing(page, 5)
    with closing(Store(run.feedback_path)) as store:
        submit_ranking(page, best_first(page, store, wish))


def teach_and_deliver(page, run, wish, rankings):
    wait_until_playing(page, 5)
    steps = steps_at_rest(run, least=1)
    for _ in range(rankings):
        rank(page, run, wish)
        steps = steps_at_rest(run, least=steps + run.config.steps_per_answer)
    expect(page.locator("#now-caption")).to_contain_text(f"After {steps:,} steps")
    expect(page.locator("#outlook")).to_contain_text("It has the idea")
    press(page, "That's it")
    press(page, "Deliver")
    expect(page.locator("#now-title")).to_have_text("As delivered")
    return steps


def steps_at_rest(run, least):
    def newest():
        return max((int(path.stem) for path in run.snapshots()), default=0)

    with closing(Store(run.feedback_path)) as store:
        wait_for(lambda: newest() >= least and store.database.recall("progress")[0] == "waiting")
    return newest()


def test_teach_left_then_right_and_go_back_in_the_reopened_view(tmp_path, browser):
    run, log, settings = Run(tmp_path / "run"), tmp_path / "log", tmp_path / "settings.yaml"
    config = teaching(env_kwargs={"pays": "none"}, instructions="Go left.")
    settings.write_text(json.dumps(config.model_dump(mode="json", exclude_unset=True)))
    with running(log, "teach", "--config", settings, "--out", run.path) as teach:
        link = printed_link(log, teach, "Teach here")
        for name, screen in SCREENS.items():
            page = open_link(browser, link, **screen)
            wait_until_playing(page, 5)
            assert_on_screen(page, ".pick", "#submit", "#hint")
            if name != "laptop":
                press(page, "See how it's going")
            page.wait_for_function("now.played.length && began.played.length")
            assert_on_screen(page, "#now", "#began", "#outlook", "#content")
            page.close()
        page = open_link(browser, link, **SCREENS["laptop"])
        steps = teach_and_deliver(page, run, prefers_the_left, 8)
        assert teach.wait(120) == 0, log.read_text()
    assert log.read_text().count("http") == 1
    assert f"rlhf-ray view {run.path}" in log.read_text()
    assert (run.summary["policy_env_steps"], run.summary["taught"]) == (steps, True)
    assert resting_place(run) < -0.5
    expect(page.get_by_role("link", name="Open the report")).to_be_visible()

    with running(log, "teach", run.path) as teach:
        page.goto(printed_link(log, teach, "Teach here"))
        press(page, "New goal")
        page.get_by_role("dialog").get_by_role("textbox").fill("Go right.")
        press(page, "Start")
        expect(page.locator("#instructions")).to_have_text("Go right.")
        expect(page.locator("#progress-text")).to_be_empty()
        teach_and_deliver(page, run, prefers_the_target, 10)
        assert teach.wait(120) == 0, log.read_text()
    assert resting_place(run) > 0.5

    with running(log, "view", run.path, start_new_session=True) as view:
        page.goto(printed_link(log, view, "Owner's view"))
        expect(page.locator("#policy-caption")).to_have_text("As delivered")
        expect(page.get_by_role("link", name="Open the report")).to_be_visible()
        press(page, "Look at policy 1")
        press(page, "Go back to it")
        expect(page.locator("#deliveries")).to_contain_text("Go left. · in the run's folder")
        assert press_ctrl_c(view) == 0
    assert resting_place(run) < -0.5
    assert "Traceback" not in log.read_text()


def test_the_owner_steers_a_run_that_has_a_budget(tmp_path, browser, screen):
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    settings = config_file(
        tmp_path, preset="preferences", teacher="human", max_queries=1, intervention_steps=[256]
    )
    with running(log, "train", "--config", settings, "--out", run.path) as train:
        page = open_link(browser, printed_link(log, train, "Labelling page"), **screen)
        owner = open_link(browser, printed_link(log, train, "Owner's view"), **screen)
        wait_until_playing(page, 5)
        press(owner, "Pause")
        expect(owner.locator("#state")).to_have_text("Paused")
        rank(page, run)
        press(owner, "Edit instructions")
        owner.get_by_role("textbox").fill("Head for the mark.")
        press(owner, "Save")
        expect(page.locator("#instructions")).to_have_text("Head for the mark.")
        assert run.snapshots()[-1] == run.snapshot_path(256)  # the summary waits for a checkpoint

        press(owner, "More rankings")
        owner.get_by_label("Rankings", exact=True).fill("3")
        press(owner, "Ask")
        expect(page.locator("#progress-text")).to_have_text("1 of 4 rankings done")
        rank(page, run)
        wait_until_playing(page, 5)
        press(owner, "Finish now")
        press(owner, "Finish")
        assert train.wait(120) == 0, log.read_text()
    expect(owner.locator("#state")).to_have_text("Finished")
    expect(page.locator("#message-title")).to_have_text("All done")
    assert (run.summary["finished"], run.summary["queries_answered"]) == (True, 2)
    assert run.summary["env_steps"] < run.config.steps == 6_000

    with running(log, "resume", run.path, "--max-queries", 5, "--steps", 7_000) as resume:
        expect(page.locator("#progress-text")).to_have_text("2 of 5 rankings done")
        for _ in range(3):
            rank(page, run)
        assert resume.wait(120) == 0, log.read_text()
    assert (run.summary["finished"], run.summary["queries_answered"]) == (True, 5)
