"""Runners and learners that are late or never start, on a Ray that can't grow."""

import os
from unittest.mock import patch

import pytest
import ray
from ray.exceptions import ActorDiedError
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rlhf_ray import RLHFDQNConfig, UserError
from rlhf_ray.cluster import waiting
from rlhf_ray.rllib.runners import DQNEnvRunner
from tests.support import algorithm_for, small, train_until, wait_for


def test_a_runner_that_waits_for_another_job_s_cpus_is_not_hung(ray_cluster, monkeypatch, caplog):
    other_job = ray.util.placement_group([{"CPU": ray.cluster_resources()["CPU"]}])
    try:
        assert other_job.wait(120)
        wait_for(lambda: not ray.available_resources().get("CPU"))
        monkeypatch.setattr(waiting, "_RELEASE_SECONDS", 0)
        with algorithm_for(small(num_env_runners=1, runner_timeout=0.01)) as algorithm:
            assert train_until(algorithm)["num_env_steps_sampled_lifetime"] == 1_500
    finally:
        ray.util.remove_placement_group(other_job)
    assert "Waiting for the cluster to provide 1 CPU for runners." in caplog.text
    assert "silent" not in caplog.text


def test_a_runner_that_cannot_start_says_why(ray_cluster, caplog):
    class Broken(DQNEnvRunner):
        def __init__(self, **kwargs):
            if os.getpid() != driver:
                raise ImportError("no simulator on this node")
            super().__init__(**kwargs)

    driver, config = os.getpid(), RLHFDQNConfig(small(num_env_runners=1))
    algorithm = config.env_runners(env_runner_cls=Broken).build_algo()
    try:
        train_until(algorithm)
    finally:
        algorithm.stop()
    said = "Runner 1 couldn't start (ImportError: no simulator on this node)"
    assert caplog.text.count(said) == 1


def test_learners_whose_node_goes_as_they_start_are_started_again(ray_cluster):
    config = RLHFDQNConfig(small(num_learners=1))
    with patch.object(AlgorithmConfig, "build_learner_group") as build:
        build.side_effect = [ActorDiedError(), "the group"]
        assert config.build_learner_group() == "the group"
        build.side_effect = ActorDiedError()
        with pytest.raises(UserError, match="The learners can't start"):
            config.build_learner_group()


def test_learners_whose_node_is_gone_for_good_are_not_waited_for(ray_cluster):
    with pytest.raises(UserError, match="The learners need 9 CPUs, and the cluster has 8"):
        RLHFDQNConfig(small(num_learners=9)).build_learner_group()
