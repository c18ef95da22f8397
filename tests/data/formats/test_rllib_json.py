import base64
import gzip
import json
import os
import pickle

import fsspec
import lz4.frame
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from ray.rllib.offline.json_reader import JsonReader
from ray.rllib.offline.json_writer import JsonWriter
from ray.rllib.policy.sample_batch import SampleBatch, concat_samples

from rlhf_ray import Config, UserError
from rlhf_ray.data.demonstrations import describe_episodes
from rlhf_ray.data.formats import packed, rllib_json
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.data.formats.rllib_json import append_episodes, write_episodes
from rlhf_ray.envs.build import Env
from tests.support import PLAIN, SHARED_DATA, episode, needs_shared_data

LIMIT = 4
EPISODES = [
    episode([0, 1, 2, 3], [1, 2, 3], actions=[0, 1, 0], terminated=True),
    episode([10, 11, 12, 13, 14], [4, 5, 6, 7], actions=[1, 1, 0, 0], truncated=True),
    episode([20, 21, 22], [8, 9], actions=[0, 1]),
]
STEPS = [
    {
        "obs": each.observations[t].tolist(),
        "new_obs": each.observations[t + 1].tolist(),
        "actions": int(each.actions[t]),
        "rewards": float(each.rewards[t]),
        "terminateds": each.terminated and t == len(each) - 1,
        "truncateds": each.truncated and t == len(each) - 1,
        "eps_id": number,
        "t": t,
    }
    for number, each in enumerate(EPISODES)
    for t in range(len(each))
]


def batch(steps=STEPS, without=(), **columns):
    made = {name: [step[name] for step in steps] for name in STEPS[0] if name not in without}
    return {"type": "SampleBatch"} | made | columns


def lines(*batches):
    return "".join(json.dumps(each) + "\n" for each in batches).encode()


def pack(value, protocol=4):
    return base64.b64encode(lz4.frame.compress(pickle.dumps(value, protocol))).decode()


def contents(episodes):
    return [
        (e.observations.tolist(), e.actions.tolist(), e.rewards.tolist(), e.terminated, e.truncated)
        for e in episodes
    ]


OBS = np.float32([step["obs"] for step in STEPS])
DONES = [step["terminateds"] or step["truncateds"] for step in STEPS]
NUMPY_1 = pickle.dumps(OBS, 3).replace(b"numpy._core", b"numpy.core")
INTERLEAVED = sorted(STEPS, key=lambda step: step["t"])
FORMS = {
    "clean": lines(batch()),
    "dones": lines(batch(without=("terminateds", "truncateds"), dones=DONES)),
    "no ids": lines(batch(without=("eps_id", "t"))),
    "text ids": lines(batch(eps_id=[f"id{step['eps_id']}" for step in STEPS])),
    "cut across lines": lines(batch(STEPS[:2]), batch(STEPS[2:5]), batch(STEPS[5:])),
    "interleaved": lines(batch(INTERLEAVED)),
    "interleaved, no ids": lines(*(batch([step], without=("eps_id",)) for step in INTERLEAVED)),
    "one policy": lines({"type": "MultiAgentBatch", "count": 9, "policy_batches": {"p": batch()}}),
    "extra columns": lines(batch(infos=[{}] * 9, note="not base64")),
    "Windows": b"\xef\xbb\xbf"
    + lines(batch(STEPS[:4]), batch(STEPS[4:])).replace(b"\n", b"\r\n\r\n"),
    "numpy 1": lines(batch(obs=base64.b64encode(lz4.frame.compress(NUMPY_1)).decode())),
    "protocol 5": lines(batch(obs=pack(OBS, 5))),
    "packed list of arrays": lines(batch(obs=pack(list(OBS)))),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_episodes(tmp_path, form):
    (tmp_path / "data.json").write_bytes(FORMS[form])
    assert contents(read_episodes(str(tmp_path / "data.json"), PLAIN, LIMIT)) == contents(EPISODES)


@pytest.mark.parametrize("pattern", ["", "part-*"])
def test_a_folder_or_glob_joins_episodes_across_files(tmp_path, pattern):
    (tmp_path / "part-2.jsonl").write_bytes(lines(batch(STEPS[:5])))
    (tmp_path / "part-10.json.gz").write_bytes(gzip.compress(lines(batch(STEPS[5:]))))
    (tmp_path / "README.txt").write_text("notes")
    assert contents(read_episodes(str(tmp_path / pattern), PLAIN)) == contents(EPISODES)


def test_a_remote_path(tmp_path):
    fsspec.filesystem("memory").pipe_file(f"{tmp_path}/data.json", lines(batch()))
    assert contents(read_episodes(f"memory://{tmp_path}", PLAIN)) == contents(EPISODES)


def test_json_writer_s_default_output_loads(tmp_path):
    writer = JsonWriter(str(tmp_path))
    writer.write(SampleBatch({k: np.array(v) for k, v in batch().items() if k != "type"}))
    writer.cur_file.close()
    assert isinstance(json.loads(next(tmp_path.iterdir()).read_text())["obs"], str)
    assert contents(read_episodes(str(tmp_path), PLAIN)) == contents(EPISODES)


def test_json_reader_reads_what_is_written(tmp_path):
    path = tmp_path / "data.json"
    write_episodes(path, EPISODES[:2], PLAIN)
    append_episodes(path, EPISODES[2:], PLAIN)
    read = concat_samples(list(JsonReader(str(path)).read_all_files()))
    for name in STEPS[0].keys() - {"eps_id"}:
        assert read[name].tolist() == batch()[name]
    assert len(set(read["eps_id"])) == 3


@needs_shared_data
@pytest.mark.parametrize("name", ["lander_jsonwriter_default.json", "lander_legacy_plain.json"])
def test_outside_recordings(name):
    facts = describe_episodes(read_episodes(str(SHARED_DATA / name), Env(Config()).spaces, 1_000))
    assert (facts["episodes"], facts["unfinished"], facts["steps"]) == (23, 1, 5_000)
    assert facts["total_reward"] == pytest.approx(6160.04, abs=0.01)


@pytest.mark.parametrize(
    ("second_line", "cause"),
    [
        (lines(batch())[:-40], "broken JSON"),
        (b"[1, 2]", "isn't an RLlib batch"),
        (lines(batch(without=("rewards",))), "rewards is missing"),
        (lines(batch(without=("terminateds", "truncateds"))), "where episodes end"),
        (lines(batch(rewards=[1])), "differ in length"),
        (lines(batch(rewards=[float("nan")] * 9)), "rewards holds NaN"),
        (lines(batch(rewards=[None] * 9)), "list of numbers"),
        (lines(batch(actions=[7] * 9)), "actions, from 7 to 7"),
        (lines(batch(actions=[0.5] * 9)), "actions, from 0.5"),
        (lines(batch(obs=[[0, 0]] * 9, new_obs=[[0, 0]] * 9)), r"shape \(2,\)"),
        (lines({"type": "MultiAgentBatch", "policy_batches": {"a": {}, "b": {}}}), "2 policies"),
    ],
)
def test_a_bad_line_is_named_with_its_cause(tmp_path, second_line, cause):
    (tmp_path / "data.json").write_bytes(lines(batch()) + second_line)
    with pytest.raises(UserError, match=f"data.json, line 2: .*{cause}"):
        read_episodes(str(tmp_path / "data.json"), PLAIN)


class MakesFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_no_column_can_run_code(tmp_path):
    path, payload = tmp_path / "data.json", MakesFolder(tmp_path / "ran")
    for value in (payload, np.array([payload] * 9)):
        path.write_bytes(lines(batch(obs=pack(value))))
        with pytest.raises(UserError, match="column obs"):
            read_episodes(str(path))
    path.write_bytes(lines(batch(infos=pack(payload))))
    assert len(read_episodes(str(path))) == 3
    assert not (tmp_path / "ran").exists()


def test_oversized_input_is_refused(tmp_path, monkeypatch):
    nested = [0.0] * 100
    for _ in range(6):
        nested = [nested] * 100
    with pytest.raises(ValueError, match="more values than it holds"):
        packed.unpack(pack(nested))
    monkeypatch.setattr(packed, "MAX_COLUMN_BYTES", 2**20)
    with pytest.raises(ValueError, match="unpacks to over"):
        packed.unpack(pack(np.zeros(2**20)))
    monkeypatch.setattr(rllib_json, "MAX_LINE_BYTES", 100)
    (tmp_path / "data.json").write_bytes(lines(batch()))
    with pytest.raises(UserError, match="line 1 is over 100 bytes"):
        read_episodes(str(tmp_path / "data.json"))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(1, 6), st.sampled_from([0, 1, 2])), min_size=1, max_size=5))
def test_episodes_round_trip(tmp_path_factory, shapes):
    rng, path = np.random.default_rng(0), tmp_path_factory.getbasetemp() / "round-trip.json"
    episodes = [
        episode(
            rng.integers(2, size=n + 1),
            rng.normal(size=n),
            terminated=end == 1,
            truncated=end == 2,
            seed=n,
        )
        for n, end in shapes
    ]
    write_episodes(path, episodes, PLAIN)
    read = read_episodes(str(path), PLAIN)
    assert contents(read) == contents(episodes)
    assert [each.seed for each in read] == [each.seed for each in episodes]


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.booleans(), st.integers(0, 10**6), st.binary(max_size=3))
@example(False, lines(batch()).index(b"new_obs"), b"")
def test_a_mutated_file_loads_or_is_refused(tmp_path_factory, in_pickle, position, patch):
    def mutated(content):
        at = position % len(content)
        return content[:at] + patch + content[at + 1 :]

    content = mutated(lines(batch()))
    if in_pickle:
        column = base64.b64encode(lz4.frame.compress(mutated(pickle.dumps(OBS))))
        content = lines(batch(obs=column.decode()))
    path = tmp_path_factory.getbasetemp() / "mutated.json"
    path.write_bytes(content)
    try:
        lost = len(STEPS) - sum(map(len, read_episodes(str(path), PLAIN)))
        # With no column of that name, each episode loses its last step.
        assert lost == 0 or (b'"new_obs"' not in content and lost == len(EPISODES))
    except UserError as error:
        assert "mutated.json, line" in str(error)
