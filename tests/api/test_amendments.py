"""Teaching with no budget, and an owner who changes their mind."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest

import rlhf_ray
from rlhf_ray import Run
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.export import export_labels
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.deliveries import deliveries
from rlhf_ray.web.access import invitations
from tests.support import ROOT, cli, resting_place, same_weights, small, teaching

LEFT, RIGHT = "tests.toy_envs:prefers_the_left", "tests.toy_envs:prefers_the_target"
NAME = "labeller@example.org"


@pytest.fixture(scope="module")
def _taught_left(ray_cluster, tmp_path_factory):
    folder = tmp_path_factory.mktemp("left")
    train = small(preset="preferences", teacher=LEFT, max_queries=10, steps=4_000)
    return {
        "train": rlhf_ray.train(train.replace(out=folder / "train", intervention_steps=None)),
        "teach": rlhf_ray.teach(teaching(teacher=LEFT, max_queries=8, out=folder / "teach")),
    }


@pytest.fixture
def taught_left(_taught_left, tmp_path):
    return lambda by="train": Run(shutil.copytree(_taught_left[by].path, tmp_path / "run"))


def exported(run):
    export_labels(run, file := run.path.parent / "labels.jsonl")
    return [json.loads(line) for line in file.read_text().splitlines()]


def contradict(run, name):
    """That labeller ranks every query the other way round."""
    with closing(Store(run.feedback_path)) as store:
        for answer in store.answers():
            store.add_answer(Answer(answer.query, name, tuple(6 - rank for rank in answer.ranks)))


def test_each_answer_earns_its_steps_and_teaching_goes_on_later(taught_left):
    run = taught_left("teach")
    before, each = run.summary, run.config.steps_per_answer
    assert (before["queries_answered"], before["taught"]) == (8, True)
    assert before["env_steps"] == pytest.approx(1_024 + 8 * each, abs=each)
    assert resting_place(run) < -0.5

    after = rlhf_ray.teach(run, teacher=LEFT, max_queries=11).summary
    assert after["queries_answered"] == 11
    assert after["env_steps"] - before["env_steps"] == pytest.approx(3 * each, abs=each)


@pytest.mark.parametrize(
    ("by", "go_on"),
    [("train", rlhf_ray.resume), ("teach", rlhf_ray.teach), ("train", rlhf_ray.teach)],
)
def test_left_then_right_ends_on_the_right_and_can_go_back(taught_left, by, go_on):
    run = taught_left(by)
    first, score, earlier = rlhf_ray.load_policy(run), run.summary["teacher_score"], exported(run)
    assert resting_place(run) < -0.5

    pace = {"steps_per_answer": 500} if go_on is rlhf_ray.teach else {}
    go_on(run, new_goal=True, teacher=RIGHT, max_queries=10, instructions="Go right.", **pace)
    assert resting_place(run) > 0.5
    assert (run.summary["goal"], run.summary["queries_answered"]) == (2, 10)
    assert exported(run)[: len(earlier)] == earlier
    assert [each["goal"] for each in exported(run)] == [1] * len(earlier) + [2] * 10
    with closing(Store(None)) as copy:
        copy.copy_from(Store(run.feedback_path, read_only=True), "")
        assert len(copy.answers()) == 10

    rlhf_ray.resume(run, go_back=1)
    assert same_weights(rlhf_ray.load_policy(run), first)
    assert run.summary["teacher_score"] == score
    assert [each.facts["instructions"] for each in deliveries(run)] == ["", "Go right."]
    rlhf_ray.resume(run, go_back=2)
    assert resting_place(run) > 0.5


def test_what_is_left_out_stays_stored_and_stops_teaching(taught_left):
    run = taught_left()
    own = exported(run)[0]["labeller"]
    contradict(run, NAME)

    rlhf_ray.resume(run, leave_out=[own], steps=8_000)
    assert resting_place(run) > 0.5
    assert {each["labeller"] for each in exported(run)} == {NAME}

    query = exported(run)[0]["query"]
    rlhf_ray.resume(run, put_back=[own], leave_out=[f"{NAME}@{query}"])
    assert len(exported(run)) == 19
    assert [each["labeller"] for each in exported(run) if each["query"] == query] == [own]
    with closing(sqlite3.connect(run.feedback_path)) as database:
        assert database.execute("SELECT count(*) FROM answers").fetchone() == (20,)


def test_an_erased_name_is_in_no_file_of_the_run_or_its_mirror(taught_left, tmp_path):
    run, mirror = taught_left(), tmp_path / "mirror"
    contradict(run, NAME)
    contradict(run, "labeller-2")  # a team of three has its trust recorded
    with closing(Store(run.feedback_path)) as store:
        store.add_answer(Answer(store.keys()[0], NAME, None))  # in place of their first
    invitations.invite(run, NAME, "http://127.0.0.1")
    rlhf_ray.resume(run, steps=4_500, storage=str(mirror))

    def holders():
        files = [path for top in (run.path, mirror) for path in top.rglob("*") if path.is_file()]
        return {path for path in files if NAME.encode() in path.read_bytes()}

    own = {run.feedback_path, run.summary_path, run.report_path}
    assert holders() >= own | {mirror / path.name for path in own}
    rlhf_ray.resume(run, erase=[NAME])
    assert holders() == set()
    assert len(exported(run)) == 20
    assert len(exported(rlhf_ray.resume(tmp_path / "fetched", storage=str(mirror)))) == 20


def test_a_first_release_run_takes_a_new_goal_and_keeps_its_policy(ray_cluster, tmp_path):
    run = Run(shutil.copytree(ROOT / "tests/stored/v1-bonus", tmp_path / "run"))
    policy, earlier = run.policy_path.read_bytes(), exported(run)
    rlhf_ray.resume(run, new_goal=True, teacher=LEFT)
    assert deliveries(run)[0].policy_path.read_bytes() == policy != run.policy_path.read_bytes()
    assert [each["goal"] for each in exported(run)] == [1] * len(earlier) + [2] * len(earlier)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"erase": ["nobody"]}, "no labeller called 'nobody'"),
        ({"leave_out": [f"{NAME}@none"]}, "no answer to 'none'"),
        ({"go_back": 2}, "choose 1 to 1"),
        ({"finish": True, "steps": 9_000}, "drop the budgets"),
        ({"new_goal": True, "steps": 4_000}, "A new goal needs"),
    ],
)
def test_a_mistaken_change_is_refused_and_changes_nothing(taught_left, changes, message):
    run = taught_left()
    contradict(run, NAME)
    before = run.config, run.summary, exported(run)
    with pytest.raises(UserError, match=message):
        rlhf_ray.resume(run, **changes)
    assert (run.config, run.summary, exported(run)) == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--teacher", "oracle"], "give it --max-queries"),
        (["--feedback", "bonus"], "takes a reward model"),
        (["--set", "interventions=3"], "no schedule"),
        (["--new-goal"], "give its folder"),
    ],
)
def test_teach_refuses_what_it_would_ignore(tmp_path, options, message):
    refused = cli("teach", *options, cwd=tmp_path)
    assert (refused.returncode, refused.stderr.count("\n")) == (2, 1)
    assert message in refused.stderr
