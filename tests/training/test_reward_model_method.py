from dataclasses import replace

import numpy as np
import pytest

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.data.table import steps_of
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from tests.support import (
    TAUGHT_RETURN,
    column,
    episode,
    frames_of,
    same_weights,
    small,
    true_return,
)
from tests.toy_envs import Walk
from tests.training.support import loop_for, run_until


def preferences(pays="none", **settings):
    defaults = {
        "preset": "preferences",
        "env_kwargs": {"pays": pays},
        "teacher": "tests.toy_envs:prefers_the_target",
        "intervention_steps": [256, 512, 1_024, 1_536],
        "max_queries": 12,
        "steps": 3_500,
    }
    return small(**defaults | settings)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"wait": False, "teacher_delay": 3, "max_steps_ahead": 600},
        {"clip_steps": 5, "query_selection": "recent"},
    ],
    ids=["waiting", "late answers", "clips"],
)
def test_a_task_with_no_reward_is_learned_from_rankings_at_no_extra_steps(settings):
    loop = loop_for(preferences(**settings))
    run_until(loop)
    assert true_return(loop.policy()) > TAUGHT_RETURN
    assert loop.method.figures.held_out_accuracy > 0.7
    assert loop.interventions.queries_answered == 12
    assert loop.progress.online_steps == loop.progress.env_steps == 3_500


def test_the_whole_replay_holds_the_newest_model_s_rewards():
    loop = loop_for(
        preferences(
            steps=1_200,
            max_queries=2,
            env_reward_weight=0.5,
            pays="closeness",
            only_as_needed=False,
        )
    )
    run_until(loop)
    learner, model = loop.learners.learner, loop.method.model
    table = learner.replay.online
    expected = model.rewards(table.steps(table.rows_since(0)), 0) / learner.trainer.reward_scale
    assert column(table, "feedback_rewards") == pytest.approx(expected.numpy(), abs=1e-5)
    assert np.abs(expected).mean() > 0
    assert column(table, "env_rewards").min() > 0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"reward_model": "transformer", "reward_updates": 3, "query_selection": "uniform"},
        {
            "reward_model": "mlp",
            "reward_updates": 3,
            "surf": True,
            "rune": 0.05,
            "prefer_demos": True,
        },
        {"feedback": "bonus"},
    ],
    ids=["default", "transformer", "extensions", "bonus"],
)
def test_at_weight_zero_scrambled_rewards_give_the_same_weights(settings):
    env, rng = Env(small()), np.random.default_rng()
    shown = [play_episode(env, lambda _: 2, seed, epsilon=0.5) for seed in range(8)]
    scrambled = [replace(each, rewards=np.float32(rng.normal(size=20) * 100)) for each in shown]
    runs = []
    for pays, demonstrations in (("closeness", shown), ("noise", scrambled)):
        config = preferences(
            pays, steps=2_200, max_queries=6, reward_threshold=1, demos="given", **settings
        )
        loop = loop_for(config, demonstrations=demonstrations)
        run_until(loop)
        runs.append((loop.policy(), loop.interventions.answers, loop))
    assert runs[0][1] == runs[1][1]
    assert runs[0][2].progress.env_steps == runs[1][2].progress.env_steps == 2_200
    assert runs[0][2].checks.counters.final_returns != runs[1][2].checks.counters.final_returns
    assert same_weights(runs[0][0], runs[1][0])


class NotedWalk(Walk):
    goals = {}

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.goals.setdefault(seed, []).append(self.goal)
        return result


@pytest.mark.parametrize(
    ("chance", "pays", "steps_played_for_ranking"),
    [("own", True, 240), ("own", False, 240), ("seeded", False, 0)],
)
def test_each_video_is_of_the_stored_episode(chance, pays, steps_played_for_ranking):
    config = preferences(
        env=f"{__name__}:NotedWalk",
        env_kwargs={"chance": chance, "pays": pays},
        teacher="random",
        intervention_steps=[256, 512],
        steps=1_200,
        max_queries=5,
    )
    NotedWalk.goals.clear()
    teacher = SimulatedTeacher(config, store := Store(None), 20)
    teacher.watches_videos, teacher.ask = True, store.add_query
    loop = loop_for(config, teacher=teacher)
    assert run_until(loop).interventions.queries_answered == 5
    assert loop.progress.online_steps == 1_200 - steps_played_for_ranking
    for query in store.queries():
        for position, clip in enumerate(query.clips):
            frames = np.array(frames_of(store.video(query.key, position)))
            goals = NotedWalk.goals[clip.seed]  # one for each time that it was played
            goal = goals.pop(0) if chance == "own" else goals[0]
            assert frames[0, 10, 10::20, 1].argmin() == goal
            assert (frames[:, 30, 10::20, 0].argmin(axis=1) == clip.observations[:, 0]).all()


@pytest.mark.parametrize("clip_steps", [None, 10])
def test_held_out_accuracy_leaves_out_clips_that_the_model_was_fitted_to(clip_steps):
    env = Env(small())
    played = [play_episode(env, lambda _: 1, seed, epsilon=1) for seed in range(8)]
    clips = [each.clip(0, clip_steps or 20) for each in played]
    again = [each.clip(5, 15) if clip_steps else replace(each) for each in played]
    queries = {
        "first": Query("first", 0, tuple(clips[:5])),
        "same clips": Query("same clips", 0, tuple(again[:5])),
        "three new": Query("three new", 0, (*again[3:5], *clips[5:])),
    }
    answers = [Answer(key, "someone", (1, 2, 3, 4, 5)) for key in queries]
    loop = loop_for(preferences(clip_steps=clip_steps))
    counters = loop.method.fitting.counters
    for count in (1, 2, 3):
        loop.method.apply(queries, answers[:count], is_new=True)
    assert [pairs for _, pairs in counters.held_out] == [3]


def test_a_second_answer_takes_the_place_of_the_first_in_the_model():
    env = Env(small())
    left, right = (play_episode(env, lambda _, a=action: a, seed=0) for action in (0, 2))
    config, store = preferences(teacher="human", max_queries=0), Store(None)
    store.add_query(Query("extra-1", 0, (left, right)))
    loop = loop_for(config, teacher=SimulatedTeacher(config, store, 20))
    for ranks, sign in (((1, 2), 1), ((2, 1), -1), (None, 0)):
        store.add_answer(Answer("extra-1", "someone", ranks))
        loop.interventions.sync()
        first, second = loop.method.fitting.learned_returns([left, right])
        assert np.sign(first - second) == sign


def test_an_earlier_run_s_answers_teach_a_new_one(ray_cluster, tmp_path):
    first = rlhf_ray.train(preferences(out=tmp_path / "first"))
    assert (first.path / "learned_reward.png").read_bytes().startswith(b"\x89PNG")
    logged = {name for row in first.history() for name in row}
    assert {"train/learned_return", "reward_model/held_out_accuracy"} <= logged

    again = preferences(teacher="human", max_queries=0, labels_from=first.path, seed=1)
    second = rlhf_ray.train(again.replace(out=tmp_path / "second"))
    assert second.summary["queries_answered"] == 0
    assert true_return(rlhf_ray.load_policy(second)) > TAUGHT_RETURN
    with pytest.raises(UserError, match="observations or actions differ"):
        rlhf_ray.train(again.replace(env="CartPole-v1", env_kwargs={}, out=tmp_path / "third"))


@pytest.mark.parametrize(("pays", "warnings"), [("zero", 1), ("closeness", 0)])
def test_a_long_stretch_of_zeros_is_pointed_out(caplog, pays, warnings):
    loop = loop_for(small(env_kwargs={"pays": pays}))
    run_until(loop)
    assert caplog.text.count("--preset preferences") == warnings


def joined(teacher, **settings):
    given = {"feedback": "reward-model", "teacher": teacher, "max_queries": 6, "steps": 3_000}
    return run_until(loop_for(small(**given | settings)))


def test_answers_that_repeat_the_env_s_reward_change_nothing():
    taught, alone = joined("oracle"), joined("oracle", feedback="none", max_queries=None)
    assert taught.interventions.queries_answered == 6
    assert taught.counters.updates == alone.counters.updates
    assert taught.method.shared_seed is None
    for loop, is_changed in ((taught, False), (joined("oracle", only_as_needed=False), True)):
        assert column(loop.learners.learner.replay.online, "feedback_rewards").any() == is_changed


def test_answers_that_say_more_than_the_env_s_reward_teach_before_the_run_may_stop():
    loop = joined(
        "tests.toy_envs:prefers_the_target",
        env_kwargs={"pays": "zero"},
        reward_threshold=0,  # so every policy has solved it
        intervention_steps=[256, 512, 1_024, 2_560],
        max_queries=12,
        steps=50_000,
    )
    assert loop.interventions.queries_answered == 12
    assert 1.25 * 2_560 <= loop.progress.env_steps < 5_000
    assert true_return(loop.policy()) > TAUGHT_RETURN


def test_by_default_answers_that_add_nothing_are_seldom_asked_for(caplog):
    default = {"max_queries": None, "intervention_steps": None, "interventions": 12}
    loop = joined("oracle", **default, first_intervention=256, intervention_gap=128)
    asked_at = sorted({query.step for query in loop.interventions.queries.values()})
    assert asked_at == [
        256,
        512,
        768,
        1_024,
        1_536,
    ]  # the rounds of the 1st, 2nd, 4th, 7th and 10th
    alone = joined("oracle", feedback="none", max_queries=None)
    assert same_weights(loop.policy(loop.snapshot()), alone.policy(alone.snapshot()))
    assert "not asked" not in caplog.text


def test_a_style_that_only_shows_in_success_is_found_before_the_run_stops():
    settings = {
        "env": "tests.toy_envs:Ledge",
        "reward_threshold": 19,
        "max_queries": 12,
        "intervention_steps": [64, 4_000, 4_500, 5_000],
        "steps": 20_000,
        "gamma": 0.9,  # or so short a run wouldn't tell the style from the pay for lasting
    }
    styled = joined("tests.toy_envs:prefers_to_last_and_then_the_target", **settings)
    assert styled.checks.counters.steps_to_solve < 4_000
    assert styled.interventions.queries_answered == 12
    assert np.mean(styled.checks.counters.final_returns) >= 19
    stays = [episode([x, x], [0], actions=[1]) for x in (-1, 0, 0.5, 1)]
    assert (np.diff(styled.method.fitting.learned_returns(stays)) > 0).all()
    assert styled.method.shared_seed is not None
    plain = joined("oracle", **settings)
    assert true_return(styled.policy()) > true_return(plain.policy()) + 2
    assert plain.interventions.queries_answered == 3 + 1
    assert plain.progress.env_steps < 4_000


@pytest.mark.parametrize("share", [0.5, 0])
def test_a_query_s_clips_share_their_start(share):
    loop = run_until(loop_for(preferences(shared_starts=share, steps=2_000, max_queries=5)))
    queries = list(loop.interventions.queries.values())[:-1]  # the last is the blind test
    starts = [len({clip.observations[0, 0] for clip in query.clips}) for query in queries]
    assert (starts.count(1) >= 2) if share else (set(starts) == {5})
    assert all(len({clip.actions.tobytes() for clip in query.clips}) > 1 for query in queries)


@pytest.mark.parametrize(("seconds", "steps"), [(0.5, 5), (30, 20), (None, 20)])
def test_a_part_of_a_long_episode_is_shown(seconds, steps):
    loop = run_until(loop_for(preferences(clip_seconds=seconds, steps=600, max_queries=4)))
    assert {len(c) for query in loop.interventions.queries.values() for c in query.clips} == {steps}


@pytest.mark.parametrize("reward_scale", [5, 0.01])
def test_an_env_reward_that_ties_is_no_larger_than_the_learned_one(reward_scale):
    settings = {"env_kwargs": {"pays": "one"}, "steps": 600, "reward_scale": reward_scale}
    loop = joined("tests.toy_envs:prefers_the_target", **settings)
    rows = (table := loop.learners.learner.replay.online).rows_since(0)
    learned = loop.method.model.rewards(table.steps(rows), 0)
    paid = reward_scale * table.batch(rows, 1, 1.0, 1.0).returns - learned
    size = float(loop.method.model.member_rewards(table.steps(rows)).mean(0).square().mean().sqrt())
    assert paid.numpy() == pytest.approx(min(reward_scale, size), rel=0.2)


def test_until_a_coarse_task_is_solved_lingering_earns_nothing():
    def staying_and_approaching(threshold):
        given = {"env_kwargs": {"pays": "one"}, "steps": 2_200, "reward_threshold": threshold}
        loop = joined("tests.toy_envs:prefers_the_target", **given)
        clips = [episode(path, [0], actions=[1]) for path in ([1, 1], [0.4, 0.6])]
        steps = steps_of(clips, loop.env.spaces, "cpu")
        return loop.method.model.rewards(steps, 0).tolist()

    staying, approaching = staying_and_approaching(threshold=21)  # out of reach
    assert staying == 0 < approaching
    staying, approaching = staying_and_approaching(threshold=20)
    assert staying > approaching


@pytest.mark.parametrize(("patience", "is_guided"), [(500, False), (20_000, True)])
def test_a_guide_that_leads_nowhere_is_dropped(monkeypatch, patience, is_guided):
    monkeypatch.setattr("rlhf_ray.training.loop._PATIENCE_STEPS", patience)
    given = {"env_kwargs": {"pays": "one"}, "steps": 2_200, "reward_threshold": 21}
    loop = joined("tests.toy_envs:prefers_the_target", **given)
    assert column(loop.learners.learner.replay.online, "feedback_rewards").any() == is_guided
