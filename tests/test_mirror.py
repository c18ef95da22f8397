import shutil
from contextlib import closing

import fsspec
import pytest

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.mirror import mirrored, readable
from tests.support import same_weights, small, wait_for


@pytest.fixture(params=["memory", "file"])
def mirrored_run(request, ray_cluster, tmp_path):
    uri = f"{request.param}://{tmp_path}/mirror"
    return rlhf_ray.train(small(out=tmp_path / "run", keep_checkpoints=1), storage=uri), uri


def count_answers(uri):
    with readable(uri) as folder, closing(Store(folder / "feedback.sqlite")) as store:
        return len(store.answers())


def test_a_mirror_follows_its_run_and_keeps_to_retention(mirrored_run):
    run, uri = mirrored_run
    rlhf_ray.resume(run, steps=2_000)
    system, root = fsspec.core.url_to_fs(uri)
    assert len(system.glob(f"{root}/checkpoints/*/checkpoint.json")) == 1
    assert same_weights(rlhf_ray.load_policy(uri), rlhf_ray.load_policy(run))
    shutil.rmtree(run.path)
    assert rlhf_ray.resume(run.path, storage=uri, steps=2_100).summary["env_steps"] == 2_100


def test_answers_are_mirrored_as_they_come_and_never_overwritten(mirrored_run, tmp_path):
    run, uri = mirrored_run
    stale = shutil.copytree(run.path, tmp_path / "stale")
    with mirrored(run), closing(Store(run.feedback_path)) as store:
        store.add_answer(Answer(store.keys()[0], "labeller-1", None))
        wait_for(lambda: count_answers(uri) == 3)
    with pytest.raises(UserError, match="holds answers that"):
        rlhf_ray.resume(stale)
    with pytest.raises(UserError, match="already in use"):
        rlhf_ray.train(small(out=tmp_path / "other"), storage=uri)
    assert count_answers(uri) == 3
