"""Whole jobs through the real commands, with scripted labellers and a scripted player."""

import json
import re

import pytest
from playwright.sync_api import expect

from rlhf_ray.config.config import Config
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.storage.run_folder import Run
from tests.browser import open_link, submit_ranking, wait_until_playing
from tests.support import cli, config_file, running
from tests.web.support import press_ctrl_c, printed_link, stored_answers


def test_a_team_ranks_during_training_and_after_it_and_resume_learns_from_both(tmp_path, browser):
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    settings = config_file(
        tmp_path,
        env="CartPole-v1",
        teacher="human",
        steps=700,
        intervention_steps=[256],
        clips_per_query=3,
        answers_per_query=2,
        instructions="Keep the pole up.",
    )
    with running(log, "train", "--config", settings, "--out", run.path) as train:
        shared = open_link(browser, printed_link(log, train, "Labelling page"))
        owner = open_link(browser, printed_link(log, train, "Owner's view"))
        personal = open_link(browser, cli("invite", run.path, "labeller-1").stdout.strip())
        wait_until_playing(shared, 3)
        expect(shared.locator("#instructions")).to_have_text("Keep the pole up.")
        submit_ranking(shared, "312")

        expect(owner.locator("#state")).to_have_text("Waiting for answers")
        owner.wait_for_function("document.querySelector('#policy').played.length")
        expect(owner.locator("#env-steps")).not_to_have_text("0")
        busy = cli("label", run.path)
        assert (busy.returncode, busy.stderr.count("\n")) == (2, 1)
        wait_until_playing(personal, 3)
        submit_ranking(personal, "1=23")

        assert train.wait(120) == 0, log.read_text()
    expect(personal.locator("#message-title")).to_have_text("All done")
    expect(owner.locator("#main-chart polyline").first).to_be_attached()
    assert run.summary["queries_answered"] == 1

    options = ("--new-queries", 2, "--answers-per-query", "everyone")
    with running(log, "label", run.path, *options, start_new_session=True) as label:
        printed_link(log, label, "Labelling page")
        for _ in range(2):  # the page that was left open wakes up by itself
            wait_until_playing(personal, 3)
            submit_ranking(personal, "231")
        expect(personal.locator("#message-title")).to_have_text("All done")
        assert press_ctrl_c(label) == 0
    assert "New answers: 2. To learn" in log.read_text()
    assert "Traceback" not in log.read_text()
    expect(personal.locator("#message-title")).to_have_text("Stopped for now")

    resumed = cli("resume", run.path, "--steps", 1_000)
    assert resumed.returncode == 0, resumed.stderr
    assert run.summary["queries_answered"] == 3
    assert cli("export", run.path, "--labels", tmp_path / "labels.jsonl").returncode == 0
    labels = map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())
    assert [(label["query"], label["labeller"]) for label in labels] == [
        ("intervention-0-0", "guest-1"),
        ("intervention-0-0", "labeller-1"),
        ("extra-1", "labeller-1"),
        ("extra-2", "labeller-1"),
    ]
    assert all(answer.seconds is not None for answer in stored_answers(run))


def test_an_episode_played_in_the_browser_is_trained_on(tmp_path, browser):
    demos, log = tmp_path / "demos", tmp_path / "log"
    command = ("record", "--env", "CartPole-v1", "--out", demos, "--speed", 0.5)
    with running(log, *command, start_new_session=True) as record:
        page = open_link(browser, printed_link(log, record, "Play here"))
        page.get_by_role("button", name="Start").click()
        page.keyboard.down("ArrowRight")
        expect(page.locator("#count")).to_have_text(re.compile("[123]"))
        expect(page.get_by_role("button", name="Push right", pressed=True)).to_be_visible()
        page.get_by_role("button", name="Keep").click()
        expect(page.locator("#recorded")).to_contain_text("1 episode")

        [episode] = read_episodes(str(demos))  # on disk while the command still runs
        assert episode.terminated and episode.actions[-1] == 1
        assert press_ctrl_c(record) == 0
    assert f"--demos {demos}" in log.read_text()
    assert "Traceback" not in log.read_text()

    settings = config_file(tmp_path, env="CartPole-v1", feedback="none", steps=0)
    trained = cli("train", "--config", settings, "--demos", demos, "--out", tmp_path / "run")
    assert trained.returncode == 0, trained.stderr
    assert Run(tmp_path / "run").summary["updates"] == 32


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--new-queries", 1), "no policy yet"),
        (("--new-queries", -1), "--new-queries"),
        (("--answers-per-query", 0), "--answers-per-query"),
    ],
)
def test_label_refuses_mistakes_before_it_starts_anything(tmp_path, options, message):
    run = Run.create(Config(out=tmp_path / "run"))
    refused = cli("label", run.path, *options)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert message in refused.stderr
