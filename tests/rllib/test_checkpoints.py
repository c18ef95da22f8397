"""Saving and restoring, as RLlib's users call them."""

import shutil
from pathlib import Path

import boto3
import pytest
from moto.server import ThreadedMotoServer
from pyarrow.fs import LocalFileSystem, SubTreeFileSystem

from rlhf_ray import RLHFDQN, UserError
from tests.support import ROOT, algorithm_for, column, learner_of, same_weights, small, train_until

pytestmark = pytest.mark.usefixtures("ray_cluster")


@pytest.fixture(scope="module")
def saved(ray_cluster):
    with algorithm_for(small(steps=3_000, bonus=1)) as algorithm:
        train_until(algorithm, lambda result: result["queries_answered"] == 2)
        yield algorithm


def bonuses(algorithm):
    return column(learner_of(algorithm).replay.offline, "feedback_rewards").tolist()


def check_restored(loaded, saved):
    loaded.stop()
    assert same_weights(loaded.loop.policy(), saved.loop.policy())
    assert loaded.training_iteration == saved.training_iteration > 0
    assert bonuses(loaded) == bonuses(saved)
    assert sum(map(abs, bonuses(loaded))) == 6


def test_a_checkpoint_goes_to_s3_and_comes_back(saved, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        address = "{}:{}".format(*server.get_host_and_port())
        keys = {"aws_access_key_id": "a", "aws_secret_access_key": "b"}
        s3 = boto3.client("s3", "us-east-1", endpoint_url=f"http://{address}", **keys)
        s3.create_bucket(Bucket="saved")
        uri = f"s3://a:b@saved/first?region=us-east-1&scheme=http&endpoint_override={address}"
        assert saved.save_to_path(uri) == uri
        stored = [each["Key"] for each in s3.list_objects(Bucket="saved")["Contents"]]
        assert "first/checkpoint.json" in stored
        check_restored(RLHFDQN.from_checkpoint(uri), saved)
    finally:
        server.stop()
    assert list(tmp_path.iterdir()) == []


def test_a_filesystem_a_state_and_no_path_at_all(saved, tmp_path):
    inside = SubTreeFileSystem(str(tmp_path), LocalFileSystem())
    saved.save_to_path("named", filesystem=inside)
    check_restored(RLHFDQN.from_checkpoint("named", inside), saved)
    check_restored(RLHFDQN.from_checkpoint((tmp_path / "named").as_uri()), saved)

    anywhere = saved.save_to_path(state=saved.get_state())
    check_restored(RLHFDQN.from_checkpoint(Path(anywhere)), saved)
    shutil.rmtree(anywhere)
    with algorithm_for(saved.settings) as other:
        other.set_state(saved.get_state())
        check_restored(other, saved)
    with pytest.raises(FileNotFoundError, match="no checkpoint at"):
        RLHFDQN.from_checkpoint(anywhere)


def test_changes_apply_unless_the_checkpoint_cannot_take_them(saved, tmp_path):
    saved.save_to_path(tmp_path)
    loaded = RLHFDQN.from_checkpoint(tmp_path, steps=1_000)
    assert train_until(loaded)["num_env_steps_sampled_lifetime"] == 1_000
    loaded.stop()
    for changes in ({"activation": "silu"}, {"optimizer": "rmsprop"}, {"feedback": "none"}):
        with pytest.raises(UserError, match="can't change once a run has started"):
            RLHFDQN.from_checkpoint(tmp_path, **changes)


def test_a_stored_run_s_checkpoint_brings_its_folder_s_answers():
    loaded = RLHFDQN.from_checkpoint(max((ROOT / "tests/stored/v1-bonus/checkpoints").iterdir()))
    loaded.stop()
    assert loaded.loop.interventions.queries_answered > 0
    assert any(bonuses(loaded))
    assert loaded.settings.fallback_episode_steps == 2_000
