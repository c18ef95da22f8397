"""Runs that start from other runs' answers and policies, and what can be taken from them."""

import json
import shutil
from contextlib import closing

import numpy as np
import pytest

import rlhf_ray
from rlhf_ray import Run, UserError
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.dataset import read_dataset, write_dataset
from rlhf_ray.feedback.imported import import_labels
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.rllib.head_start import demonstrations_for
from tests.browser import SCREENS, launch_browser, open_link
from tests.support import TAUGHT_RETURN, algorithm_for, cli, same_weights, small, true_return
from tests.training.support import finished

WISH = {"preset": "preferences", "teacher": "tests.toy_envs:prefers_the_target"}
NAMES = {"observation_names": ["<b>place</b>"], "action_names": ["left", "stay", "right"]}
SPACES = Env(small()).spaces


@pytest.fixture(scope="module")
def taught(ray_cluster, tmp_path_factory):
    out = tmp_path_factory.mktemp("taught") / "run"
    config = small(**WISH, **NAMES, max_queries=12, steps=4_000, hidden_sizes=[24], out=out)
    return rlhf_ray.train(config.replace(intervention_steps=None))


def rows(store):
    tables = {
        "queries": "step, created_at",
        "clips": "position, steps, terminated, truncated, seed, epsilon, arrays",
        "videos": "position, mp4",
        "answers": "labeller, ranks, seconds, display_order, answered_at",
    }
    return {
        name: store.database.run(f"SELECT {shown} FROM {name}") for name, shown in tables.items()
    }


def test_a_dataset_loses_nothing_and_sources_that_overlap_count_once(taught, tmp_path):
    run = Run(shutil.copytree(taught.path, tmp_path / "run"))
    with closing(Store(run.feedback_path)) as store:
        first, second = store.keys()[:2]
        store.add_answer(Answer(first, "=Zoë", (1.5, 1.5, 3, 5, 4), 2.5, (4, 3, 2, 1, 0)))
        store.add_answer(Answer(second, "=Zoë", None))
        for position in range(5):
            store.database.insert("videos", query=first, position=position, mp4=b"%d" % position)
        expected = rows(store)
    result = cli("export", run.path, "--dataset", dataset := tmp_path / "new/data")
    assert "Wrote 14 answers" in result.stdout, result.stderr
    for sources in ([dataset], [dataset, run.path, taught.path]):
        import_labels(small(labels_from=sources), SPACES, copy := Store(None))
        assert rows(copy) == expected
    with pytest.raises(UserError, match="exists already"):
        write_dataset(run, SPACES, dataset)

    with closing(Store(run.feedback_path)) as store:
        store.begin_goal(4_000)
    assert write_dataset(run, SPACES, tmp_path / "both") == 14
    assert read_dataset(tmp_path / "both", SPACES).answers() == []


def write_by_hand(folder, *answers):
    (folder / "clips").mkdir(parents=True, exist_ok=True)
    for name, move in (("right", 1), ("left", -1)):
        np.savez(folder / f"clips/{name}.npz", observations=[[0], [0.2 * move]], actions=[move])
    (folder / "answers.jsonl").write_text("\ufeff" + "\r\n\r\n".join(map(json.dumps, answers)))
    return folder


def test_several_sources_teach_together(taught, tmp_path):
    own = write_by_hand(tmp_path / "own", {"clips": ["left", "right"], "ranks": [7, 3]})
    [answer] = (store := read_dataset(own, SPACES)).answers()
    assert (answer.ranks, store.queries()[0].clips[1].actions.tolist()) == ((2, 1), [2])
    with pytest.raises(UserError, match="no rewards"):
        rlhf_ray.train(small(labels_from=own))
    (settings := tmp_path / "a.yaml").write_text(
        small(**WISH, max_queries=0, steps=3_000).to_yaml()
    )
    sources = ["--labels-from", own, "--labels-from", taught.path]
    result = cli("train", "--config", settings, *sources, "--out", tmp_path / "run")
    assert result.returncode == 0, result.stderr
    assert Run(tmp_path / "run").summary["rankings_fitted"] == 13
    assert true_return(rlhf_ray.load_policy(tmp_path / "run")) > TAUGHT_RETURN


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ({"clips": ["left", "right"], "ranks": [1]}, "line 1: give each clip a rank"),
        ({"clips": ["left", "../right"], "ranks": [1, 2]}, "line 1: clips"),
        ({"clips": ["left", "up"], "ranks": [1, 2]}, r"up\.npz"),
        ({"clips": ["left", "right"], "rank": [1, 2]}, "line 1: rank"),
    ],
)
def test_a_faulty_dataset_gets_the_cause(tmp_path, line, cause):
    with pytest.raises(UserError, match=cause):
        read_dataset(write_by_hand(tmp_path, line), SPACES)


def test_pairs_are_the_teacher_s_and_the_reward_agrees(taught, tmp_path):
    assert cli("export", taught.path, "--pairs", tmp_path / "a.npz").returncode == 0
    data, reward = np.load(tmp_path / "a.npz"), rlhf_ray.load_reward(taught)
    seen = np.split(data["observations"], np.cumsum(data["lengths"] + 1)[:-1])
    actions = np.split(data["actions"], np.cumsum(data["lengths"])[:-1])
    true = np.array([np.exp(-2 * np.abs(each[1:] - 1)).sum() for each in seen])
    assert len(data["better"]) > 80
    assert (true[data["better"]] > true[data["worse"]]).all()
    learned = np.array(
        [reward.of_episode(*c, False).sum() for c in zip(seen, actions, strict=True)]
    )
    assert (learned[data["better"]] > learned[data["worse"]]).mean() > 0.85

    (older := Run(shutil.copytree(taught.path, tmp_path / "run"))).reward_path.unlink()
    assert rlhf_ray.load_reward(older).of_episode(seen[0], actions[0], False).sum() == learned[0]


def test_a_run_starts_from_another_s_policy_or_plays_it(taught, tmp_path):
    policy = rlhf_ray.load_policy(taught)
    given = {k: v for k, v in small(feedback="none").given.items() if k != "hidden_sizes"}
    config = rlhf_ray.Config(**given, policy_from=taught.path)
    with algorithm_for(config) as algorithm:
        assert same_weights(algorithm.loop.policy(), policy)
    run = rlhf_ray.train(config.replace(steps=400, out=tmp_path / "run"))
    latest = rlhf_ray.load_policy(run.snapshots()[-1])
    assert not same_weights(latest, policy)
    assert latest.network.spread == policy.network.spread
    assert true_return(rlhf_ray.load_policy(run)) > TAUGHT_RETURN
    for change, cause in (
        ({"hidden_sizes": [8]}, "another network"),
        ({"env": "CartPole-v1"}, "fit"),
    ):
        with pytest.raises(UserError, match=cause):
            rlhf_ray.train(config.replace(**change))

    config = small(demos=str(taught.path), demo_steps=200, memory=True)
    shown = demonstrations_for(config, env := Env(config))
    assert shown[0].observations.shape == (21, *env.spaces.shape)
    assert np.mean([each.total_reward for each in shown]) > TAUGHT_RETURN


def test_with_no_steps_it_learns_from_rankings_of_aimless_demonstrations(tmp_path):
    env = Env(small())
    aimless = [play_episode(env, None, seed, 1.0) for seed in range(100)]
    write_episodes(tmp_path / "a.json", aimless, env.spaces)
    config = small(**WISH, demos=str(tmp_path / "a.json"), steps=0, max_queries=10)
    config = config.replace(intervention_steps=None, intervention_updates=192)
    loop = finished(config, demonstrations=aimless)
    assert (loop.progress.env_steps, loop.interventions.queries_answered) == (0, 10)
    assert true_return(loop.policy()) > TAUGHT_RETURN
    with pytest.raises(UserError, match="only demonstrations are ranked"):
        write_episodes(tmp_path / "a.json", aimless[:3], env.spaces)
        rlhf_ray.train(config)


def test_the_report_says_what_was_learned(taught, tmp_path):
    run = Run(shutil.copytree(taught.path, tmp_path / "run"))
    with closing(Store(run.feedback_path)) as store:
        answer = store.answers()[3]
        store.add_answer(Answer(answer.query, "contrary", tuple(6 - r for r in answer.ranks)))
    report = rlhf_ray.write_report([run], tmp_path / "report.html")
    with launch_browser() as browser:
        for screen in SCREENS.values():
            page = open_link(browser, (tmp_path / "report.html").as_uri(), **screen)
            cares = page.get_by_label("What the reward cares for").locator("td").all_inner_texts()
            assert cares[0] == "<b>place</b>", report
            assert cares[2] == "higher" or 0.7 < float(cares[2].removeprefix("near ")) < 1.3
            disputed = page.get_by_label("The answers that it disagrees").locator("td")
            assert disputed.all_inner_texts()[:2] == [answer.query, "contrary"]
            assert page.get_by_alt_text("highest and the lowest").evaluate("i => i.naturalWidth")
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
            page.close()
    with pytest.raises(UserError, match=r"action_names has 1 names, and .* takes 3"):
        rlhf_ray.train(small(action_names=["left"]))
