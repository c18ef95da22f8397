"""A mirror never loses what it holds."""

import json
import shutil
import uuid
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import fsspec
import pytest

import rlhf_ray
from rlhf_ray import PageOptions, Run, UserError
from rlhf_ray.api.labelling import collect_answers
from rlhf_ray.errors import Interrupted
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.mirror import Mirror, mirrored, readable
from rlhf_ray.web.access import invitations
from tests.support import episode, same_weights, small, wait_for


def send(run, uri):
    with mirrored(run, uri):
        return run


def contents(uri):
    system, root = fsspec.core.url_to_fs(uri)
    paths = (path for path in system.find(root) if not path.endswith("mirror.json"))
    return {path[len(root) + 1 :]: system.cat_file(path) for path in paths}


def fetch(uri, tmp_path):
    Mirror(uri).fetch(folder := tmp_path / uuid.uuid4().hex)
    return Run.open(folder)


def answer(run, labeller):
    with closing(Store(run.feedback_path)) as store:
        store.add_answer(Answer(store.keys()[0], labeller, None))


def ask(run, key):
    with closing(Store(run.feedback_path)) as store:
        store.add_query(Query(key, 0, (episode([0, 1], [1]),) * 2))


def people_in(uri):
    with readable(uri) as folder, closing(Store(folder / "feedback.sqlite")) as store:
        return [each.labeller for each in store.answers()[2:]]  # after the simulated teacher's


def as_released(uri, answers=2):
    index = Path(uri.removeprefix("share://"), "mirror.json")
    index.write_text(json.dumps({"run": json.loads(index.read_text())["run"], "answers": answers}))


def assert_refused(run, uri, lacking):
    before = contents(uri)
    with pytest.raises(UserError, match=f"holds {lacking}.* lacks: go on"):
        send(run, uri)
    assert contents(uri) == before


@pytest.mark.parametrize("protocol", ["memory", "file"])
def test_a_mirror_follows_its_run_and_keeps_to_retention(copy_of, tmp_path, protocol):
    run, uri = copy_of("early"), f"{protocol}://{tmp_path}/mirror"
    rlhf_ray.resume(send(run, uri), steps=2_000, keep_snapshots=2)
    kept = [name for name in contents(uri) if name.startswith(("checkpoints", "snapshots"))]
    assert len(run.snapshots()) == 2
    assert {run.path / name for name in kept} == {*run.snapshots(), *run.checkpoints()[0].iterdir()}
    assert same_weights(rlhf_ray.load_policy(uri), rlhf_ray.load_policy(run))
    shutil.rmtree(run.path)
    assert rlhf_ray.resume(run.path, storage=uri, steps=2_100).summary["env_steps"] == 2_100
    with pytest.raises(UserError, match="already in use"):
        rlhf_ray.train(small(out=tmp_path / "other"), storage=uri)


def test_answers_are_mirrored_as_they_come(copy_of, uri):
    with mirrored(run := copy_of("early"), uri):
        answer(run, "ann")
        wait_for(lambda: people_in(uri) == ["ann"])


@pytest.mark.parametrize("is_released", [False, True])
def test_resume_and_label_refuse_an_older_copy(copy_of, uri, is_released):
    stale, run = send(copy_of("early"), uri), copy_of("late")
    if is_released:
        as_released(uri)
    send(run, uri)  # its checkpoint is gone from the folder, but led to the one there now
    if is_released:
        as_released(uri)
    before = contents(uri)
    with pytest.raises(UserError, match=r"holds training \(to step 3,000\)"):
        rlhf_ray.resume(stale, steps=2_000)
    with pytest.raises(UserError, match="holds training"):
        collect_answers(stale, PageOptions(), 0, None)
    assert contents(uri) == before


def test_a_copy_that_trained_further_on_its_own_way_is_refused(copy_of, uri):
    send(copy_of("late"), uri)
    assert_refused(copy_of("other"), uri, "training")


@pytest.mark.parametrize(
    ("lacking", "change"),
    [("answers", answer), ("queries", ask), ("links", invitations.invite)],
)
def test_copies_that_differ_but_count_the_same_never_overwrite(copy_of, uri, lacking, change):
    first, second = copy_of("early"), copy_of("early")
    change(first, "ann")
    change(second, "bob")
    send(first, uri)
    assert_refused(second, uri, lacking)


def test_a_revoked_link_stays_revoked(copy_of, uri):
    invitations.invite(run := copy_of("early"), "ann")
    stale = copy_of(run)
    invitations.revoke(run, "ann")
    send(run, uri)
    assert_refused(stale, uri, "revoked links")


def test_a_replaced_answer_is_sent_and_never_brought_back(copy_of, uri):
    answer(run := copy_of("early"), "ann")
    stale = copy_of(send(run, uri))
    with closing(Store(run.feedback_path)) as store:
        (first,) = (each for each in store.answers() if each.labeller == "ann")
        store.add_answer(replace(first, ranks=(2, 1, 3, 5, 4)))
    send(run, uri)
    assert_refused(stale, uri, "answers")


def test_of_two_copies_at_once_the_later_writes_and_the_earlier_is_told(copy_of, uri, tmp_path):
    first, earlier, later = copy_of("early"), Mirror(uri), Mirror(uri)
    earlier.sync(first)
    stale = copy_of(first)
    answer(first, "ann")
    earlier.sync(first)
    assert_refused(stale, uri, "answers")
    answer(first, "bob")
    earlier.sync(first)  # the refusal didn't disturb it

    later.sync(second := fetch(uri, tmp_path))
    answer(second, "cat")
    later.sync(second)
    answer(first, "dan")
    with pytest.raises(UserError, match="Another copy of this run has taken over"):
        earlier.sync(first)
    assert people_in(uri) == ["ann", "bob", "cat"]


def test_an_upload_under_way_never_lands_on_a_later_copy_s_answers(copy_of, uri, spy):
    first, second, earlier = copy_of("early"), copy_of("early"), Mirror(uri)
    earlier.sync(first)
    answer(first, "ann")
    answer(second, "bob")

    def overtake(step, path):
        if step == "mv" and path.endswith("feedback.sqlite"):
            spy(lambda *_: None)
            send(second, uri)

    spy(overtake)
    with pytest.raises(UserError, match="taken over"):
        earlier.sync(first)
    assert people_in(uri) == ["bob"]


def test_an_answer_that_lands_as_another_copy_starts_is_kept(copy_of, uri, spy):
    first, second, earlier = copy_of("early"), copy_of("early"), Mirror(uri)
    earlier.sync(first)
    answer(first, "ann")

    def slip_in(step, path):
        if step == "wb" and "mirror.json" in path:
            spy(lambda *_: None)
            earlier.sync(first)

    spy(slip_in)
    with pytest.raises(UserError, match="holds answers"):
        send(second, uri)
    answer(first, "bob")
    earlier.sync(first)
    assert people_in(uri) == ["ann", "bob"]


def test_an_upload_cut_at_any_step_leaves_a_mirror_that_any_copy_goes_on_from(
    copy_of, tmp_path, spy
):
    early, late, steps = copy_of("early"), copy_of("late"), []
    answer(late, "ann")
    send(early, f"share://{tmp_path}/start")

    def send_until(cut):
        def count(step, path):
            if step != "rb":
                steps.append(step)
            if len(steps) > cut:
                raise ConnectionError("the line went down")

        steps.clear()
        uri = f"share://{shutil.copytree(tmp_path / 'start', tmp_path / str(cut))}"
        spy(count)
        try:
            Mirror(uri).sync(late)
        finally:
            spy(lambda *_: None)
        return uri

    whole = contents(send_until(1_000))
    for cut in range(len(steps)):
        with pytest.raises(UserError, match="the line went down"):
            send_until(cut)
        fetched = fetch(uri := f"share://{tmp_path / str(cut)}", tmp_path)
        for name in (p.relative_to(fetched.path) for p in fetched.path.rglob("[!.]*.*")):
            if name.name != "feedback.sqlite":
                versions = [run.path / name for run in (early, late) if (run.path / name).exists()]
                assert (fetched.path / name).read_bytes() in map(Path.read_bytes, versions)
        assert fetched.policy_path.exists()
        assert [p.name for p in sorted(fetched.checkpoints()[-1].iterdir())] in [
            [p.name for p in sorted(run.checkpoints()[-1].iterdir())] for run in (early, late)
        ]
        assert people_in(uri) in ([], ["ann"])
        if cut % 2:
            send(fetched, uri)
        else:
            send(late, uri)
            assert Mirror(uri).files() == sorted(whole)


@pytest.mark.parametrize("exists", [False, True])
def test_an_interrupted_fetch_leaves_nothing_that_passes_for_a_run(
    copy_of, uri, tmp_path, spy, exists
):
    send(copy_of("early"), uri)
    folder = tmp_path / "fetched"
    if exists:
        folder.mkdir()

    def interrupt(step, path):
        assert not (folder / "run.json").exists()  # as kill -9 would leave it
        assert folder.exists() == exists
        if path.endswith("feedback.sqlite"):
            raise KeyboardInterrupt

    spy(interrupt)
    with pytest.raises(KeyboardInterrupt):
        Mirror(uri).fetch(folder)
    assert list(folder.glob("*")) == []


def test_a_fetch_starts_again_if_the_run_moves_on_meanwhile(copy_of, uri, tmp_path, spy):
    send(copy_of("early"), uri)

    def move_on(step, path):
        spy(lambda *_: None)
        send(copy_of("late"), uri)

    spy(move_on)
    assert fetch(uri, tmp_path).summary["env_steps"] == 3_000


@pytest.mark.parametrize(
    ("lost", "lacking"),
    [
        ("feedback.sqlite", "answers"),
        ("history.jsonl", "training"),
        ("checkpoints/*/*", "training"),
        ("checkpoints/*/trainer.safetensors", "training"),
        ("snapshots/*", None),
        ("policy.safetensors", None),
    ],
)
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"")])
def test_what_the_folder_lost_stays_in_the_mirror(copy_of, uri, lost, lacking, damage):
    run = send(copy_of("early"), uri)
    before = contents(uri)
    for path in run.path.glob(lost):
        damage(path)
    if lacking:
        assert_refused(run, uri, lacking)
    else:
        run.snapshot_path(1_600).write_bytes(b"newer")
        send(run, uri)
        assert contents(uri).items() > before.items()


def test_answers_lost_while_the_run_goes_on_stay_in_the_mirror(copy_of, uri, caplog):
    answer(run := copy_of("early"), "ann")

    def lose_them_and_stop():
        with mirrored(run, uri):
            run.feedback_path.unlink()
            Store(run.feedback_path).close()
            raise Interrupted

    with pytest.raises(Interrupted):
        lose_them_and_stop()
    assert "holds answers" in caplog.text
    assert people_in(uri) == ["ann"]


@pytest.mark.parametrize("is_fetched", [False, True])
def test_after_a_kill_the_run_goes_back_to_its_checkpoint(copy_of, uri, tmp_path, is_fetched):
    run, late = copy_of("early"), copy_of("late")
    shutil.copytree(late.path / "snapshots", run.path / "snapshots", dirs_exist_ok=True)
    shutil.copy(late.history_path, run.history_path)
    send(run, uri)
    run = rlhf_ray.resume(fetch(uri, tmp_path) if is_fetched else run, steps=1_800)
    again = fetch(uri, tmp_path)
    assert [path.name for path in again.snapshots()] == [path.name for path in run.snapshots()]
    assert int(again.snapshots()[-1].stem) == again.summary["env_steps"] == 1_800
    assert again.history() == run.history()


def test_a_file_that_the_released_version_tore_is_mended(copy_of, uri, tmp_path):
    stale = copy_of("early")
    answer(run := copy_of("early"), "ann")
    send(run, uri)
    whole = contents(uri)
    as_released(uri, answers=3)
    torn = [name for name in whole if name.endswith(("feedback.sqlite", "trainer.safetensors"))]
    for name in torn:
        (tmp_path / "mirror" / name).write_bytes(whole[name][:5_000])
    assert_refused(stale, uri, "answers")
    send(run, uri)
    assert contents(uri)[torn[0]] == whole[torn[0]]
    assert people_in(uri) == ["ann"]


def test_a_search_keeps_its_draws_and_results(tmp_path, uri):
    def save(draws, runs):
        results = {"draws": draws, "candidates": [{"runs": runs}], "confirmation": []}
        (search.path / "search.json").write_text(json.dumps(results))
        return results

    search = Run.create(small(), tmp_path / "search")
    results = save([1, 2], ["a", "b"])
    send(search, uri)
    save([1], ["a"])
    assert_refused(search, uri, "trials")
    save([1, 2], ["a"])  # going on, it has yet to list the second again
    send(search, uri)
    assert json.loads(contents(uri)["search.json"]) == results
    results = save([1, 2, 3], ["a", "b", "c"])
    send(search, uri)
    assert json.loads(contents(uri)["search.json"]) == results


def test_another_run_s_mirror_is_refused_unless_that_run_never_began(copy_of, tmp_path, uri):
    (tmp_path / "mirror").mkdir()
    (tmp_path / "mirror/run.json").write_text('{"id": "killed as it was being sent"}')
    send(copy_of("early"), uri)
    with pytest.raises(UserError, match="holds another run"):
        send(Run.create(small(), tmp_path / "new"), uri)


def test_s3_s_folder_markers_are_not_files(s3, copy_of, tmp_path):
    uri = "s3://mirrors/run"
    for key in ("run/", "run/snapshots/", "run/checkpoints_$folder$"):
        s3.put_object(Bucket="mirrors", Key=key)
    Mirror(uri).check_unused()
    stale, run = send(copy_of("early"), uri), copy_of("late")
    answer(run, "ann")
    send(run, uri)
    fetched = fetch(uri, tmp_path)
    assert {p.name for p in fetched.path.rglob("[!.]*")} == {
        p.name for p in run.path.rglob("[!.]*")
    }
    with pytest.raises(UserError, match="holds answers"):
        send(stale, uri)
