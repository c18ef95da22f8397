"""RLlib's options work, or are refused by name."""

import pytest
from ray import tune
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.callbacks.callbacks import RLlibCallback
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from rlhf_ray import RLHFDQN, Config, RLHFDQNConfig, UserError
from tests.support import BONUS, algorithm_for, small, train_until
from tests.toy_envs import Line


def settings_of(config):
    return config.to_settings(default_runners=0)


class EpisodeCallback(RLlibCallback):
    def on_episode_end(self, **kwargs):
        pass


REFUSED = {
    "on_episode_end: it calls": lambda c: c.callbacks(EpisodeCallback),
    "'on_episode_step'": lambda c: c.callbacks(on_episode_step=print),
    "'grad_clip'": lambda c: c.training(grad_clip=1),
    "'train_batch_size': did you mean 'train_batch": lambda c: c.training(train_batch_size=1),
    "'evaluation_interval': did you mean 'eval_": lambda c: c.evaluation(evaluation_interval=1),
    "'rollout_fragment_length'": lambda c: c.env_runners(rollout_fragment_length=9),
    "'env_to_module_connector'": lambda c: c.env_runners(env_to_module_connector=print),
    "'explore'": lambda c: c.env_runners(explore=False),
    "env_runner_cls": lambda c: c.env_runners(env_runner_cls=SingleAgentEnvRunner),
    "'clip_rewards'": lambda c: c.environment(clip_rewards=True),
    "'output'": lambda c: c.offline_data(output="recorded"),
    "'torch_compile_learner'": lambda c: c.framework(torch_compile_learner=True),
    "'rl_module_spec'": lambda c: c.rl_module(rl_module_spec=RLModuleSpec()),
    "'use_lstm'": lambda c: c.rl_module(model_config=DefaultModelConfig(use_lstm=True)),
    "'conv_filters'": lambda c: c.rl_module(model_config={"conv_filters": []}),
    "'n_stepp': did you mean 'n_step'": lambda c: c.update_from_dict({"n_stepp": 2}),
    "keep_snapshots is a run folder's": lambda c: c.training(keep_snapshots=1),
    "NormalizeReward changes": lambda c: c.training(wrappers=["NormalizeReward"]),
    "not a DQNConfig": lambda _: DQNConfig(),
}


@pytest.mark.parametrize("message", REFUSED)
def test_an_option_that_would_do_nothing_is_refused_by_name(message):
    with pytest.raises(UserError, match=message):
        RLHFDQN(REFUSED[message](RLHFDQNConfig().environment("CartPole-v1")))


def test_rllib_s_builders_set_the_settings():
    config = (
        RLHFDQNConfig()
        .api_stack(enable_rl_module_and_learner=True, enable_env_runner_and_connector_v2=True)
        .framework("torch")
        .environment("CartPole-v1", env_config={"sutton_barto_reward": True})
        .env_runners(num_env_runners=2, num_envs_per_env_runner=3)
        .learners(num_learners=2)
        .debugging(seed=7)
        .rl_module(model_config={"fcnet_hiddens": [7, 5], "fcnet_activation": "silu"})
        .training(lr=1e-3, gamma=0.5, train_batch_size_per_learner=9, optimizer="rmsprop")
    )
    expected = {
        **{"env": "CartPole-v1", "env_kwargs": {"sutton_barto_reward": True}, "seed": 7},
        **{"num_env_runners": 2, "num_envs": 6, "num_learners": 2, "hidden_sizes": (7, 5)},
        **{"activation": "silu", "learning_rate": 1e-3, "gamma": 0.5, "batch_size": 9},
        **{"optimizer": "rmsprop", "feedback": "none", "teacher": "oracle"},
        "stop_when_solved": False,
    }
    assert settings_of(config).given == expected
    assert settings_of(RLHFDQNConfig().update_from_dict(config.to_dict())).given == expected
    # A value that is given stands, even if it is the default and images have another.
    assert settings_of(config).with_defaults("images").learning_rate == 1e-3


def test_every_setting_survives_tune_s_dict():
    given = Config(preset="budrys-ranked", demos="novice", num_env_runners=3).model_dump()
    whole = Config(**given)
    for values in (given, RLHFDQNConfig(whole).to_dict()):
        assert settings_of(RLHFDQNConfig().update_from_dict(values)).model_dump() == given


@pytest.mark.parametrize(
    ("values", "bundles"),
    [
        ({}, [{"CPU": 1}]),
        ({"num_env_runners": 1, "num_learners": 2}, [{"CPU": 1}] * 4),
        ({"device": "cuda"}, [{"CPU": 1, "GPU": 1}]),
        ({"num_learners": 1, "num_gpus_per_learner": 0.5}, [{"CPU": 1}, {"GPU": 0.5}]),
    ],
)
def test_a_trial_reserves_what_it_will_use(values, bundles):
    assert RLHFDQN.default_resource_request(values).bundles == bundles


def test_callbacks_are_called_and_results_hold_the_loss_and_the_reward_model(ray_cluster, tmp_path):
    heard = []

    class Listener(RLlibCallback):
        def on_algorithm_init(self, *, algorithm, **kwargs):
            heard.append(algorithm.loop.phase)

        def on_evaluate_end(self, *, evaluation_metrics, **kwargs):
            heard.append(evaluation_metrics)

    config = RLHFDQNConfig(small(preset="preferences", max_queries=8)).callbacks(
        Listener,
        on_train_result=lambda result, **_: result.update(mine=1),
        on_checkpoint_loaded=lambda **_: heard.append("loaded"),
    )
    algorithm = config.build_algo()
    try:
        result, evaluation = train_until(algorithm), algorithm.evaluate()
        algorithm.restore_from_path(algorithm.save_to_path(tmp_path))
    finally:
        algorithm.stop()
    assert (heard, result["mine"]) == (["online", evaluation, "loaded"], 1)
    assert result["evaluation"] == evaluation
    assert result["learners"]["default_policy"]["total_loss"] == algorithm_loss(config)
    assert result["reward_model"]["rankings_fitted"] == 8
    assert result["reward_model"]["held_out_accuracy"] > 0.7


def algorithm_loss(config):
    with algorithm_for(settings_of(config)) as algorithm:
        train_until(algorithm)
        return algorithm.loop.losses["loss"]


def test_tune_searches_a_config_and_a_dict(ray_cluster, tmp_path):
    def fit(space):
        run = tune.RunConfig(storage_path=str(tmp_path), verbose=0)
        best = tune.TuneConfig(metric="evaluation/env_runners/episode_return_mean", mode="max")
        results = tune.Tuner(RLHFDQN, param_space=space, tune_config=best, run_config=run).fit()
        assert not results.errors
        return results

    space = (
        RLHFDQNConfig(small())
        .environment(lambda config: Line(**config))
        .env_runners(num_env_runners=1)
        .training(learning_starts=tune.grid_search([200, 600]), lr=tune.uniform(1e-3, 2e-3))
    )
    results = sorted(fit(space), key=lambda result: result.config["learning_starts"])
    assert [result.metrics["updates"] for result in results] == [275 + 32, 175 + 32]
    assert len({result.config["lr"] for result in results}) == 2
    with pytest.raises(UserError, match=r"was given from Python.*env="):
        RLHFDQN.from_checkpoint(results[0].checkpoint)

    [result] = fit(BONUS | {"steps": tune.choice([700]), "hidden_sizes": [tune.randint(5, 6)]})
    algorithm = RLHFDQN.from_checkpoint(result.checkpoint)
    algorithm.stop()
    assert (algorithm.loop.progress.env_steps, algorithm.settings.hidden_sizes) == (700, (5,))
