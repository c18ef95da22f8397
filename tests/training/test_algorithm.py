import gymnasium as gym
import numpy as np
import pytest
import torch
from ray.rllib.algorithms.algorithm import Algorithm

from rlhf_ray import RLHFDQN, Config, RLHFDQNConfig, UserError
from rlhf_ray.datasets.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.simulated import SimulatedTeacher
from rlhf_ray.feedback.store import Store
from tests.support import algorithm_for, column, learner_of, same_weights, small, train_until
from tests.toy_envs import Line

pytestmark = pytest.mark.usefixtures("ray_cluster")


def demonstrations(count=20):
    env = Env(small())
    return [play_episode(env, lambda x: 2 if x[0] < 0.9 else 1, seed) for seed in range(count)]


class Absent(SimulatedTeacher):
    """Answers only when the test does it, in the store."""

    def open_queries(self):
        return self._store.open_queries(1)


def test_known_q_values_are_learned_with_a_remote_runner():
    # Idling pays 0.3 for ever, worth 0.3 / (1 - 0.5), only if the time-outs bootstrap.
    expected = [[0.6, 0.3], [0.6, 0.5], [0.8, 1.0]]
    config = small(
        env="tests.toy_envs:Chain",
        env_kwargs={"idle": 0.3},
        max_episode_steps=3,
        feedback="none",
        gamma=0.5,
        n_step=1,
        action_gap=0,
        reward_scale=1,
        epsilon_end=1,
        steps=5_000,
        num_env_runners=1,
    )
    with algorithm_for(config) as algorithm:
        assert isinstance(algorithm, Algorithm)
        result = train_until(algorithm)
        assert result["fault_tolerance"]["num_healthy_workers"] == 1
        assert algorithm.env_runner._tallies == [None] * 8  # the driver sampled nothing
        q = algorithm.get_module().forward_inference({"obs": torch.eye(3)})["qf_preds"]
    assert q.detach().numpy() == pytest.approx(np.array(expected), abs=0.02)


def test_an_image_task_that_needs_its_frame_stack_is_learned():
    config = small(
        env="tests.toy_envs:stacked_flash", feedback="none", steps=1_000, epsilon_end=0.3
    )
    with algorithm_for(config.replace(eval_episodes=30)) as algorithm:
        train_until(algorithm)
        assert np.mean(algorithm.loop.progress.final_returns) == 1
        assert learner_of(algorithm).replay.online.frames.shape[1:] == (1, 36, 36)


def test_rllib_users_pretrain_from_offline_json_and_going_online_keeps_it(tmp_path):
    write_episodes(tmp_path / "demos.json", demonstrations(), Env(small()).spaces)
    config = (
        RLHFDQNConfig()
        .environment("LineForRLlib-v0")
        .offline_data(input_=str(tmp_path))
        .env_runners(num_env_runners=0)
        .training(lr=2e-3, pretrain_updates=300, eval_episodes=20, device="cpu")
    )
    gym.register("LineForRLlib-v0", Line)
    algorithm = config.build_algo()
    try:
        result = algorithm.train()
        assert (result["updates"], result["num_env_steps_sampled_lifetime"]) == (300, 0)
        assert algorithm.settings.learning_rate == 2e-3
        scores = [algorithm.evaluate()["env_runners"]["episode_return_mean"]]
        for _ in range(3):
            result = algorithm.train()
            scores.append(algorithm.evaluate()["env_runners"]["episode_return_mean"])
    finally:
        algorithm.stop()
    assert result["updates"] > 700
    assert result["queries_answered"] == 0
    assert min(scores) > 0.85 * np.mean([each.total_reward for each in demonstrations()])


def test_rllib_users_get_our_messages():
    with pytest.raises(UserError, match="did you mean 'double'"):
        RLHFDQNConfig().training(double_q=True)
    with pytest.raises(UserError, match=r"rlhf_ray\.train"):
        RLHFDQNConfig().training(feedback="bonus", teacher="human").build_algo()


def test_interventions_keep_to_the_schedule_and_count_their_steps():
    with algorithm_for(small(bonus=10)) as algorithm:
        result = train_until(algorithm)
        queries = list(algorithm.loop.interventions.queries.values())
        replay = learner_of(algorithm).replay
    assert [query.step for query in queries] == [256, 512 + 100]
    assert [clip.epsilon for clip in queries[0].clips] == [0.05, 0.1, 0.2, 0.3, 0.5]
    assert (len(replay.online), len(replay.offline)) == (1_300, 200)
    assert result["num_env_steps_sampled_lifetime"] == 1_500
    assert result["updates"] == (1_300 - 200) / 4 + 2 * 16
    returns = column(replay.offline, "env_rewards").reshape(2, 5, 20).sum(axis=2)
    feedback = column(replay.offline, "feedback_rewards").reshape(2, 5, 20)
    assert not feedback[..., :-1].any()
    for each, bonuses in zip(returns, feedback[..., -1], strict=True):
        assert bonuses[np.argsort(-each)].tolist() == [10, 5, 0, -5, -10]


def test_ranked_episodes_never_overrun_the_budget():
    with algorithm_for(small(steps=300)) as algorithm:
        assert train_until(algorithm)["num_env_steps_sampled_lifetime"] == 300


@pytest.mark.parametrize(("wait", "stops_at"), [(True, 256), (False, 556)])
def test_training_runs_only_so_far_ahead_of_its_answers(wait, stops_at):
    config, store = (
        small(wait=wait, max_steps_ahead=300, intervention_steps=[256], bonus=1),
        Store(None),
    )
    with algorithm_for(config, teacher=Absent(config, store, 20)) as algorithm:
        train_until(algorithm, lambda result: result["phase"] == "waiting")
        assert algorithm.train()["phase"] == "waiting"
        assert algorithm.loop.progress.online_steps == stops_at
        store.add_answer(Answer(store.keys()[0], "someone", (1, 2, 3, 4, 5)))
        assert train_until(algorithm)["queries_answered"] == 1
        feedback = column(learner_of(algorithm).replay.offline, "feedback_rewards")
    assert feedback[19::20].tolist() == [1, 0.5, 0, -0.5, -1]


def test_after_a_time_out_training_goes_on_and_a_late_answer_counts():
    config, store = (
        small(wait_timeout=0.05, intervention_steps=[256], bonus=1, steps=3_000),
        Store(None),
    )
    with algorithm_for(config, teacher=Absent(config, store, 20)) as algorithm:
        train_until(algorithm, lambda result: result["num_env_steps_sampled_lifetime"] > 1_000)
        store.add_answer(Answer(store.keys()[0], "someone", (5, 4, 3, 2, 1)))
        assert train_until(algorithm)["queries_answered"] == 1
        feedback = column(learner_of(algorithm).replay.offline, "feedback_rewards")
    assert feedback[19::20].tolist() == [-1, -0.5, 0, 0.5, 1]


@pytest.mark.parametrize("feedback", ["bonus", "reward-model"])
def test_a_checkpoint_holds_everything(tmp_path, feedback):
    config, store = small(feedback=feedback, max_queries=4, steps=3_000), Store(None)
    teacher = SimulatedTeacher(config, store, 20)
    with algorithm_for(config, teacher=teacher, demonstrations=demonstrations()) as saved:
        train_until(saved, lambda result: result["num_env_steps_sampled_lifetime"] > 2_000)
        saved.save(str(tmp_path))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}

    loaded = RLHFDQN.from_checkpoint(tmp_path, teacher=teacher)
    try:
        assert loaded.loop.progress == saved.loop.progress
        before, after = learner_of(saved), learner_of(loaded)
        for name, value in before.trainer.get_state().items():
            assert (after.trainer.get_state()[name] == value).all(), name
        for table in ("online", "offline"):
            tables = [getattr(learner.replay, table) for learner in (before, after)]
            batches = [each.batch(each.rows_since(0), 3, 0.9, 1) for each in tables]
            assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(*batches, strict=True))
        assert column(after.replay.offline, "feedback_rewards").any()
        assert train_until(loaded)["queries_answered"] == 4
    finally:
        loaded.stop()


@pytest.mark.parametrize(("seed", "is_same"), [(0, True), (1, False)])
def test_the_seed_alone_decides_the_weights(seed, is_same):
    policies = []
    for each in (0, seed):
        torch.manual_seed(len(policies))
        with algorithm_for(small(seed=each, num_env_runners=int(is_same))) as algorithm:
            train_until(algorithm)
            policies.append(algorithm.policy())
    assert same_weights(*policies) == is_same


def test_a_run_stops_once_solved_twice_and_is_scored_on_other_seeds():
    config = small(reward_threshold=8, steps=50_000, eval_episodes=40, feedback="none")
    with algorithm_for(config) as algorithm:
        result = train_until(algorithm)
        progress = algorithm.loop.progress
    assert progress.steps_to_solve <= progress.confirmed_at <= progress.env_steps < 10_000
    assert result["steps_to_solve"] == progress.steps_to_solve
    assert len(progress.final_returns) == 40
    assert np.mean(progress.final_returns) >= 8
    assert np.mean(progress.final_returns) != algorithm.loop.checks.best[0][0]


@pytest.mark.parametrize(("crashes", "is_confirmed"), [(0, True), (6, False)])
def test_a_lucky_confirmation_does_not_hide_the_first_pass_s_crashes(crashes, is_confirmed):
    landings = [215.0, 235.0] * 50
    with algorithm_for(small(reward_threshold=200, eval_episodes=100)) as algorithm:
        checks = algorithm.loop.checks
        checks._play = lambda _, seeds: landings[: len(seeds)]
        first_pass = [-150.0] * crashes + landings[crashes:]
        assert np.mean(first_pass) > 200
        assert checks._is_confirmed(algorithm.loop.snapshot(), first_pass) == is_confirmed


def test_without_confirmation_the_first_pass_stops_the_run():
    config = small(reward_threshold=8, steps=50_000, feedback="none", confirm_solved=False)
    with algorithm_for(config) as algorithm, pytest.MonkeyPatch.context() as patch:
        patch.setattr(algorithm.loop.checks, "_is_confirmed", lambda *_: False)
        result = train_until(algorithm)
        assert algorithm.loop.delivered.env_steps == result["steps_to_solve"] < 10_000


def test_building_the_algorithm_leaves_torch_s_mode_alone():
    torch.use_deterministic_algorithms(False)
    with algorithm_for(small()):
        assert not torch.are_deterministic_algorithms_enabled()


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
    with algorithm_for(config, demonstrations=shown) as algorithm:
        assert train_until(algorithm)["updates"] == expected[preset]
        learner = learner_of(algorithm)
    assert learner.trainer.network.spread.tolist() == [255]
    assert learner.replay.offline_rows_per_batch() == 0


def test_a_second_answer_takes_the_place_of_the_first_in_the_rewards():
    config, store = small(intervention_steps=[256], bonus=1, steps=9_000), Store(None)
    with algorithm_for(config, teacher=Absent(config, store, 20)) as algorithm:
        train_until(algorithm, lambda result: result["phase"] == "waiting")
        for ranks, expected in (
            ((1, 2, 3, 4, 5), [1, 0.5, 0, -0.5, -1]),
            ((5, 4, 3, 2, 1), [-1, -0.5, 0, 0.5, 1]),
            (None, [0] * 5),
        ):
            store.add_answer(Answer(store.keys()[0], "someone", ranks))
            algorithm.loop.interventions.sync()
            feedback = column(learner_of(algorithm).replay.offline, "feedback_rewards")
            assert feedback[19::20].tolist() == expected


@pytest.mark.parametrize("feedback", ["bonus", "reward-model"])
def test_the_env_reward_weight_sets_the_env_s_share_of_what_is_learned_from(feedback):
    sizes = {}
    for weight in (1, 0.001, 100):
        # With no update before it, the first query is the same at every weight.
        config = small(feedback=feedback, env_reward_weight=weight, max_queries=2)
        config = config.replace(intervention_steps=[0], pretrain_updates=0, demos="given")
        with algorithm_for(config, demonstrations=demonstrations()) as algorithm:
            train_until(algorithm, lambda result: result["queries_answered"])
            table, scale = (learner := learner_of(algorithm)).replay.offline, learner.trainer
        both, taught = (
            table.batch(table.rows_since(0), 1, 1, each).returns * scale.reward_scale
            for each in (weight, 0)
        )
        sizes[weight] = np.array([(both - taught).abs().sum(), taught.abs().sum()])
    assert sizes[0.001] / sizes[1] == pytest.approx([0.001, 1], rel=0.01)
    assert sizes[100] / sizes[1] == pytest.approx([1, 0.01], rel=0.01)
