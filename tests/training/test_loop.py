import subprocess
import sys

import numpy as np
import pytest

from rlhf_ray import Config
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from tests.support import ROOT, column, small
from tests.training.support import demonstrations, loop_for, run_until


class Absent(SimulatedTeacher):
    """Answers only when the test does it, in the store."""

    def open_queries(self):
        return self._store.open_queries(1)


def test_an_image_task_that_needs_its_frame_stack_is_learned():
    config = small(
        env="tests.toy_envs:stacked_flash", feedback="none", steps=1_000, epsilon_end=0.3
    )
    loop = loop_for(config.replace(eval_episodes=30))
    run_until(loop)
    assert np.mean(loop.checks.counters.final_returns) == 1
    assert loop.learners.learner.replay.online.frames.shape[1:] == (1, 36, 36)


def test_interventions_keep_to_the_schedule_and_count_their_steps():
    loop = loop_for(small(bonus=10))
    run_until(loop)
    queries = list(loop.interventions.queries.values())
    replay = loop.learners.learner.replay
    assert [query.step for query in queries] == [256, 512 + 100]
    assert [clip.epsilon for clip in queries[0].clips] == [0.05, 0.1, 0.2, 0.3, 0.5]
    assert (len(replay.online), len(replay.offline)) == (1_300, 200)
    assert loop.progress.env_steps == 1_500
    assert loop.counters.updates == (1_300 - 200) / 4 + 2 * 16
    returns = column(replay.offline, "env_rewards").reshape(2, 5, 20).sum(axis=2)
    feedback = column(replay.offline, "feedback_rewards").reshape(2, 5, 20)
    assert not feedback[..., :-1].any()
    for each, bonuses in zip(returns, feedback[..., -1], strict=True):
        assert bonuses[np.argsort(-each)].tolist() == [10, 5, 0, -5, -10]


def test_ranked_episodes_never_overrun_the_budget():
    loop = loop_for(small(steps=300))
    assert run_until(loop).progress.env_steps == 300


@pytest.mark.parametrize(("wait", "stops_at"), [(True, 256), (False, 556)])
def test_training_runs_only_so_far_ahead_of_its_answers(wait, stops_at):
    config, store = (
        small(wait=wait, max_steps_ahead=300, intervention_steps=[256], bonus=1),
        Store(None),
    )
    loop = loop_for(config, teacher=Absent(config, store, 20))
    run_until(loop, lambda loop: loop.phase == "waiting")
    assert run_until(loop, bool).phase == "waiting"
    assert loop.progress.online_steps == stops_at
    store.add_answer(Answer(store.keys()[0], "someone", (1, 2, 3, 4, 5)))
    assert run_until(loop).interventions.queries_answered == 1
    feedback = column(loop.learners.learner.replay.offline, "feedback_rewards")
    assert feedback[19::20].tolist() == [1, 0.5, 0, -0.5, -1]


def test_after_a_time_out_training_goes_on_and_a_late_answer_counts():
    config, store = (
        small(wait_timeout=0.05, intervention_steps=[256], bonus=1, steps=3_000),
        Store(None),
    )
    loop = loop_for(config, teacher=Absent(config, store, 20))
    run_until(loop, lambda loop: loop.progress.env_steps > 1_000)
    store.add_answer(Answer(store.keys()[0], "someone", (5, 4, 3, 2, 1)))
    assert run_until(loop).interventions.queries_answered == 1
    feedback = column(loop.learners.learner.replay.offline, "feedback_rewards")
    assert feedback[19::20].tolist() == [-1, -0.5, 0, 0.5, 1]


def test_a_run_stops_once_solved_twice_and_is_scored_on_other_seeds():
    config = small(reward_threshold=8, steps=50_000, eval_episodes=40, feedback="none")
    loop = loop_for(config)
    run_until(loop)
    progress = loop.checks.counters
    assert progress.steps_to_solve <= progress.confirmed_at <= loop.progress.env_steps < 10_000
    assert len(progress.final_returns) == 40
    assert np.mean(progress.final_returns) >= 8
    assert np.mean(progress.final_returns) != loop.checks.best[0][0]


@pytest.mark.parametrize(("crashes", "is_confirmed"), [(0, True), (6, False)])
def test_a_lucky_confirmation_does_not_hide_the_first_pass_s_crashes(crashes, is_confirmed):
    landings = [215.0, 235.0] * 50
    loop = loop_for(small(reward_threshold=200, eval_episodes=100))
    checks = loop.checks
    checks._play = lambda _, seeds: landings[: len(seeds)]
    first_pass = [-150.0] * crashes + landings[crashes:]
    assert np.mean(first_pass) > 200
    assert checks._is_confirmed(loop.snapshot(), first_pass) == is_confirmed


def test_without_confirmation_the_first_pass_stops_the_run():
    config = small(reward_threshold=8, steps=50_000, feedback="none", confirm_solved=False)
    loop = loop_for(config)
    loop.checks._is_confirmed = lambda *_: False
    run_until(loop)
    assert loop.checks.delivered.env_steps == loop.checks.counters.steps_to_solve < 10_000


@pytest.mark.parametrize("preset", ["budrys-online", "budrys-pretrained", "budrys-ranked"])
def test_the_published_presets_run(preset):
    shown = [] if preset == "budrys-online" else demonstrations()
    config = Config(
        preset=preset,
        env="tests.toy_envs:Line",
        teacher="oracle",
        demos="given" if shown else None,
        steps=1_200,
        pretrain_updates=50,
        intervention_updates=30,
        intervention_steps=[100],
        eval_episodes=2,
        num_env_runners=0,
        device="cpu",
    )
    expected = {"budrys-online": 200, "budrys-pretrained": 250, "budrys-ranked": 50 + 30 + 100}
    loop = loop_for(config, demonstrations=shown)
    assert run_until(loop).counters.updates == expected[preset]
    learner = loop.learners.learner
    assert learner.trainer.network.spread.tolist() == [255]
    assert learner.replay.offline_rows_per_batch() == 0


def test_a_second_answer_takes_the_place_of_the_first_in_the_rewards():
    config, store = small(intervention_steps=[256], bonus=1, steps=9_000), Store(None)
    loop = loop_for(config, teacher=Absent(config, store, 20))
    run_until(loop, lambda loop: loop.phase == "waiting")
    for ranks, expected in (
        ((1, 2, 3, 4, 5), [1, 0.5, 0, -0.5, -1]),
        ((5, 4, 3, 2, 1), [-1, -0.5, 0, 0.5, 1]),
        (None, [0] * 5),
    ):
        store.add_answer(Answer(store.keys()[0], "someone", ranks))
        loop.interventions.sync()
        feedback = column(loop.learners.learner.replay.offline, "feedback_rewards")
        assert feedback[19::20].tolist() == expected


@pytest.mark.parametrize("feedback", ["bonus", "reward-model"])
def test_the_env_reward_weight_sets_the_env_s_share_of_what_is_learned_from(feedback):
    sizes = {}
    for weight in (1, 0.001, 100):
        # With no update before it, the first query is the same at every weight.
        config = small(feedback=feedback, env_reward_weight=weight, max_queries=2)
        config = config.replace(only_as_needed=False)
        config = config.replace(intervention_steps=[0], pretrain_updates=0, demos="given")
        loop = loop_for(config, demonstrations=demonstrations())
        run_until(loop, lambda loop: loop.interventions.queries_answered)
        table, scale = (learner := loop.learners.learner).replay.offline, learner.trainer
        both, taught = (
            table.batch(table.rows_since(0), 1, 1, each).returns * scale.reward_scale
            for each in (weight, 0)
        )
        sizes[weight] = np.array([(both - taught).abs().sum(), taught.abs().sum()])
    assert sizes[0.001] / sizes[1] == pytest.approx([0.001, 1], rel=0.01)
    assert sizes[100] / sizes[1] == pytest.approx([1, 0.01], rel=0.01)


def test_a_whole_run_of_the_loop_never_imports_ray():
    script = """if True:
        import sys
        from tests.training.support import finished, small
        loop = finished(small(preset="preferences", max_queries=3))
        print(loop.interventions.queries_answered, {"ray", "gradio"} & sys.modules.keys())
    """
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT) == b"3 set()\n"
