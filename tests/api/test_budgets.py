"""The query budget is spent whole, on whole clips, or the user is told why not."""

from contextlib import closing

import pytest

import rlhf_ray
from rlhf_ray import Config, UserError
from rlhf_ray.feedback.store import Store
from tests.support import SMALL, algorithm_for, small, train_until

pytestmark = pytest.mark.usefixtures("ray_cluster")

UNSCHEDULED = {name: value for name, value in SMALL.items() if name != "intervention_steps"}


def clip_lengths(run):
    with closing(Store(run.feedback_path)) as store:
        return {len(clip) for query in store.queries() for clip in query.clips}


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        # The first episodes are played for ranking, and take the last interventions' steps.
        ({"preset": "preferences", "max_queries": 40, "max_episode_steps": 100}, 100),
        ({"preset": "preferences", "max_queries": 200, "max_episode_steps": 100}, 100),
        ({"feedback": "bonus", "max_queries": 14, "max_episode_steps": 20}, 20),
        ({"feedback": "bonus", "max_queries": 4, "intervention_steps": [9, 9_000]}, 20),
    ],
)
def test_every_query_is_asked_of_whole_episodes(tmp_path, settings, length):
    given = (
        UNSCHEDULED
        | {"steps": 3_000, "max_episode_steps": 20, "env_kwargs": {"fault": "never ends"}}
        | settings
    )
    run = rlhf_ray.train(Config(**given, first_intervention=256, out=tmp_path))
    assert run.summary["queries_answered"] == settings["max_queries"]
    assert (clip_lengths(run), run.summary["env_steps"]) == ({length}, 3_000)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"preset": "preferences", "teacher": "human", "env_kwargs": {"fault": "ignores its seed"}},
    ],
)
def test_a_budget_that_cannot_fit_is_refused_before_starting(tmp_path, settings):
    with pytest.raises(UserError, match=r"new episodes, or \d+,\d+ steps and more.*leaves 6,000"):
        rlhf_ray.train(small(max_queries=500, steps=6_000, out=tmp_path / "run", **settings))
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("settings", "changes"),
    [
        ({}, {"steps": 3_000}),
        ({"preset": "preferences"}, {"steps": 3_000}),
        ({"preset": "preferences"}, {}),
    ],
)
def test_resume_asks_up_to_a_raised_budget(tmp_path, settings, changes):
    run = rlhf_ray.train(small(max_queries=4, out=tmp_path, **settings))
    before = run.policy_path.read_bytes()
    summary = rlhf_ray.resume(run, max_queries=12, **changes).summary
    assert (summary["queries_answered"], summary["finished"]) == (12, True)
    assert (clip_lengths(run), summary["env_steps"]) == ({20}, changes.get("steps", 1_500))
    assert run.policy_path.read_bytes() != before
    assert rlhf_ray.resume(run).summary["updates"] == summary["updates"]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"max_queries": 12}, "10 queries take 50 new episodes.*leaves 0"),
        ({"max_queries": 1}, "it has asked 2"),
        ({"hidden_sizes": [8]}, "hidden_sizes can't change"),
        ({"env": "CartPole-v1"}, "no longer has the spaces"),
    ],
)
def test_what_resume_cannot_do_is_refused_and_changes_nothing(tmp_path, changes, message):
    run = rlhf_ray.train(small(out=tmp_path))
    before = run.config
    with pytest.raises(UserError, match=message):
        rlhf_ray.resume(run, **changes)
    assert run.config == before


def test_queries_that_are_left_out_are_announced(tmp_path, capsys, caplog):
    rlhf_ray.train(small(intervention_steps=[256, 9_000], steps=600, out=tmp_path / "short"))
    assert "Only 1 of the 2 interventions fall within 600 steps" in capsys.readouterr().err
    solved = small(
        reward_threshold=0, intervention_steps=[256, 40_000], steps=50_000, max_queries=2
    )
    for config, cause in ((small(steps=60, intervention_steps=[50]), "--steps"), (solved, "the")):
        with algorithm_for(config) as algorithm:
            train_until(algorithm)
        assert f"1 of the {config.query_budget} queries were not asked: {cause}" in caplog.text
