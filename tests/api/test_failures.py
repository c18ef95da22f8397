import errno
import logging
import os
import random
import re
import signal
import time
from contextlib import closing

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.api.preflight import Start
from rlhf_ray.api.session import Session
from rlhf_ray.envs.build import Env
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage import checkpoint
from tests.support import (
    algorithm_for,
    column,
    config_file,
    is_alive,
    running,
    small,
    train_until,
    wait_for,
)

GOOD_RETURN = 8  # doing nothing earns about 5


def steps_past(count):
    return lambda result: result["num_env_steps_sampled_lifetime"] > count


def runner_pids(algorithm):
    return algorithm.env_runner_group.foreach_env_runner(
        lambda _: os.getpid(), local_env_runner=False
    )


def test_training_outlives_a_killed_runner_and_then_a_hung_one(ray_cluster, tmp_path, caplog):
    trap = tmp_path / "hang"
    config = small(
        num_env_runners=1, steps=10**7, env_kwargs={"fault": str(trap)}, eval_interval=10**7
    )
    with algorithm_for(config) as algorithm:
        pool = algorithm.loop.runners
        train_until(algorithm, steps_past(1_000))
        (first,) = pids = runner_pids(algorithm)
        for fault, message in (
            (lambda: os.kill(first, signal.SIGKILL), "was lost"),
            (trap.touch, "was silent"),
        ):
            pool._timeout = 3
            fault()
            steps = algorithm.loop.progress.env_steps
            train_until(algorithm, steps_past(steps + 2_000))
            assert message in caplog.text
            wait_for(pool.remote_runners)
            pids += runner_pids(algorithm)
            train_until(algorithm, steps_past(algorithm.loop.progress.env_steps + 1_000))
        assert len(set(pids)) == 3
        assert algorithm.evaluate()["env_runners"]["episode_return_mean"] > GOOD_RETURN


def test_training_outlives_an_env_that_raises_now_and_then(ray_cluster, tmp_path, caplog):
    run = rlhf_ray.train(small(env_kwargs={"fault": "raises at times"}, steps=3_000, out=tmp_path))
    assert "lost the simulator" in caplog.text
    assert (run.summary["env_steps"], run.summary["queries_answered"]) == (3_000, 2)
    assert run.summary["score"] > GOOD_RETURN


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_kwargs": {"fault": "raises later"}}, "20 times.*lost the simulator"),
        (
            {"env_kwargs": {"fault": "NaN observation"}, "num_env_runners": 1},
            "^tests.toy_envs:Line gave an observation with NaN",
        ),
        ({"learning_rate": 1e30, "layer_norm": False}, "loss became NaN"),
        ({"num_env_runners": 9}, "need 9 CPUs"),
    ],
)
def test_what_cannot_go_on_stops_with_one_line(ray_cluster, tmp_path, settings, message):
    with pytest.raises(UserError, match=message) as raised:
        rlhf_ray.train(small(out=tmp_path, **settings))
    assert "\n" not in str(raised.value)


def shards(algorithm, read):
    return [
        result.get()
        for result in algorithm.learner_group.foreach_learner(lambda each: read(each.learner))
    ]


def test_two_learners_stay_alike_and_outlive_the_death_of_one(ray_cluster, tmp_path, caplog):
    config = small(num_learners=2, bonus=10, steps=3_000, checkpoint_seconds=1e-3)
    run, killed = rlhf_ray.Run.create(config, tmp_path), []
    with (
        closing(Store(run.feedback_path)) as store,
        closing(
            Session(run, Start(config, Env(config).facts, ()), store, None, time.monotonic())
        ) as session,
    ):
        algorithm = session.algorithm

        def kill_one_once(*_):
            if algorithm.loop.progress.env_steps > 2_000 and not killed:
                session._save()
                killed.append(shards(algorithm, lambda _: os.getpid())[1])
                os.kill(killed[0], signal.SIGKILL)

        session.run(kill_one_once)
        weights = shards(algorithm, lambda learner: learner.trainer.get_state())
        sizes = shards(algorithm, lambda learner: len(learner.replay.online))
        bonuses = shards(
            algorithm, lambda learner: column(learner.replay.offline, "feedback_rewards")
        )

    assert "A learner was lost" in caplog.text
    assert all((weights[0][name] == weights[1][name]).all() for name in weights[0])
    assert sum(sizes) == 2_800
    assert min(sizes) > 1_000
    for each in bonuses:
        assert sorted(each[19::20]) == sorted([10, 5, 0, -5, -10] * 2)
    assert run.summary["score"] > GOOD_RETURN
    alone = rlhf_ray.resume(run, num_learners=0, steps=3_100)
    assert alone.summary["updates"] == (2_900 - 200) / 4 + 2 * 16


def test_every_learner_s_shard_is_relabelled(ray_cluster):
    with algorithm_for(
        small(preset="preferences", max_queries=2, num_learners=2, steps=800)
    ) as algorithm:
        train_until(algorithm)
        model = algorithm.loop.method.model

        def stored_and_expected(learner):
            table = learner.replay.online
            return column(table, "feedback_rewards"), model.rewards(
                table.steps(table.rows_since(0)), 0
            ).numpy()

        for stored, expected in shards(algorithm, stored_and_expected):
            assert len(stored) == 400
            assert np.abs(expected).mean() > 0
            assert stored == pytest.approx(expected, abs=1e-5)


def test_a_torn_checkpoint_falls_back_to_the_one_before(ray_cluster, tmp_path, caplog):
    run = rlhf_ray.train(small(out=tmp_path))
    rlhf_ray.resume(run, steps=2_000)
    torn = run.checkpoints()[-1] / "online-00000.safetensors"
    torn.write_bytes(torn.read_bytes()[:-100])
    with caplog.at_level(logging.WARNING):
        assert rlhf_ray.resume(run).summary["env_steps"] == 2_000
    assert f"{torn} is damaged" in caplog.text
    for folder in run.checkpoints():
        (folder / "checkpoint.json").write_text("{")
    with pytest.raises(UserError, match="--labels-from"):
        rlhf_ray.resume(run)


def test_a_full_disk_leaves_the_last_good_checkpoint(ray_cluster, tmp_path, monkeypatch):
    run = rlhf_ray.train(small(out=tmp_path))
    good, write = run.checkpoints(), checkpoint.write_atomically

    def fill_up(path, content):
        if path.name.startswith("online"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        write(path, content)

    with (
        monkeypatch.context() as patch,
        pytest.raises(UserError, match=r"No space left.*rlhf-ray resume"),
    ):
        patch.setattr(checkpoint, "write_atomically", fill_up)
        rlhf_ray.resume(run, steps=2_500)
    assert sorted((tmp_path / "checkpoints").iterdir()) == good
    assert rlhf_ray.resume(run).summary["env_steps"] == 2_500


def test_a_run_that_goes_on_keeps_its_delivered_policy_until_the_next(ray_cluster, tmp_path):
    run = rlhf_ray.train(small(out=tmp_path))
    policy, score = run.policy_path.read_bytes(), run.summary["score"]
    config, seen = run.config.replace(steps=4_000, checkpoint_seconds=1e-3), []

    def look(*_):
        summary = run.summary
        seen.append((run.policy_path.read_bytes(), summary["finished"], summary["score"]))

    with (
        closing(Store(run.feedback_path)) as store,
        closing(
            Session(run, Start(config, Env(config).facts, ()), store, None, time.monotonic())
        ) as session,
    ):
        session.run(look)
    assert seen[0] == seen[1] == (policy, False, score)
    assert run.summary["finished"]
    assert run.policy_path.read_bytes() != policy


def test_retention_bounds_the_folder(ray_cluster, tmp_path):
    config = small(
        out=tmp_path,
        keep_checkpoints=1,
        keep_snapshots=3,
        eval_interval=256,
        checkpoint_seconds=1e-3,
    )
    run = rlhf_ray.train(config)
    assert [int(path.stem) for path in run.snapshots()][-1] == 1_500
    assert (len(run.checkpoints()), len(run.snapshots())) == (1, 3)


def test_kill_9_at_an_open_query_in_a_checkpoint_and_at_random(tmp_path):
    settings = config_file(
        tmp_path,
        teacher="human",
        steps=16_000,
        intervention_steps=[3_000, 5_000],
        checkpoint_seconds=1e-3,
        env_kwargs={"sleep": 2e-4},
    )
    run, log, rng = rlhf_ray.Run(tmp_path / "run"), tmp_path / "log", random.Random(0)
    keys = ["intervention-0-0", "intervention-1-0"]

    def is_waiting():
        return "Waiting for rankings" in log.read_text()

    def answer(key):
        with closing(Store(run.feedback_path)) as store:
            wait_for(lambda: key in store.keys())
            assert store.add_answer(Answer(key, "labeller-1", (1, 2, 3, 4, 5)))

    def in_a_checkpoint():
        deadline = time.monotonic() + 120
        while not (run.path / "checkpoints/partial").exists():
            assert time.monotonic() < deadline

    def just_after_an_answer():
        answer(keys[1])
        time.sleep(rng.uniform(0, 1))

    moments = [
        lambda: wait_for(is_waiting),
        lambda: (wait_for(is_waiting), answer(keys[0]), in_a_checkpoint()),
        just_after_an_answer,
    ]
    command = ["train", "--config", settings, "--out", run.path]
    for reach_the_moment in moments:
        with running(log, *command) as process:
            wait_for(lambda: re.search("Labelling page", log.read_text()))
            family = process.children(recursive=True)
            reach_the_moment()
            process.kill()
        assert len(family) > 3
        wait_for(lambda: not any(map(is_alive, family)))  # noqa: B023
        command = ["resume", run.path]
    with running(log, *command) as process:
        assert process.wait(120) == 0, log.read_text()

    with closing(Store(run.feedback_path)) as store:
        assert store.keys() == [each.query for each in store.answers()] == keys
    assert (run.summary["env_steps"], run.summary["updates"]) == (16_000, (15_800 - 200) / 4 + 32)
    curve = EventAccumulator(str(run.path / "tensorboard")).Reload().Scalars("train/return")
    assert [point.step // 1_000 for point in curve] == list(range(1, 16))
    returns = [point.value for point in curve[2:]]
    assert min(np.diff(returns)) > -2.5  # starting anew would lose about 5
    assert returns[-1] > GOOD_RETURN
