"""Recordings that look sound and aren't, and sound ones that look like them."""

import json
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from ray.rllib.evaluation.postprocessing import adjust_nstep
from ray.rllib.policy.sample_batch import SampleBatch

from rlhf_ray import Config, UserError
from rlhf_ray.data.formats.columns import episode_record
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.data.formats.rllib_json import append_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from tests.data.formats.test_rllib_json import contents, lines
from tests.support import PLAIN, SHARED_DATA, cli, episode, needs_shared_data

NUMBERING = pytest.mark.parametrize("without", [(), ("t",), ("eps_id",), ("eps_id", "t")], ids=str)


def played(name, count):
    env, rng = Env(Config(env=name)), np.random.default_rng(0)
    choose = lambda _: int(rng.integers(env.spaces.actions.count))  # noqa: E731
    return [play_episode(env, choose, seed) for seed in range(count)]


def columns(each, number):
    record = episode_record(replace(each, rewards=each.rewards.copy()))
    return record | {"eps_id": np.full(len(each), number), "t": np.arange(len(each))}


def rows_of(batch):
    return [{k: v[i].tolist() for k, v in batch.items()} for i in range(len(batch["obs"]))]


def all_rows(episodes):
    return [row for number, each in enumerate(episodes) for row in rows_of(columns(each, number))]


def save(folder, rows, without=(), layout=1_000):
    """As Parquet, or as JSON with that many rows a line."""
    table = {name: [row[name] for row in rows] for name in rows[0] if name not in without}
    if layout == "parquet":
        pq.write_table(pa.table(table), folder / "data.parquet")
        return str(folder / "data.parquet")
    batches = (
        {"type": "SampleBatch"} | {k: v[start : start + layout] for k, v in table.items()}
        for start in range(0, len(rows), layout)
    )
    (folder / "data.json").write_bytes(lines(*batches))
    return str(folder / "data.json")


@NUMBERING
@pytest.mark.parametrize("layout", [1, 1_000, "parquet"])
@pytest.mark.parametrize(("n_step", "fragment"), [(2, 999), (3, 999), (3, 4), (5, 5)])
@pytest.mark.parametrize(("env", "count"), [("CartPole-v1", 1), ("FrozenLake-v1", 20)])
def test_n_step_recordings_are_refused(tmp_path, env, count, n_step, fragment, layout, without):
    rows = []
    for number, each in enumerate(played(env, count)):
        for start in range(0, len(each), fragment):
            batch = SampleBatch(columns(each, number))[start : start + fragment].copy()
            adjust_nstep(n_step, 0.99, batch)
            rows += rows_of(batch)
    with pytest.raises(UserError, match=r"data\.\w+.*n_step=1"):
        read_episodes(save(tmp_path, rows, without, layout))


@NUMBERING
@pytest.mark.parametrize("layout", [1, 1_000, "parquet"])
@pytest.mark.parametrize("reset_copies", [False, True])
@pytest.mark.parametrize("env", ["CartPole-v1", "FrozenLake-v1"])
def test_a_reused_array_is_refused(tmp_path, env, reset_copies, layout, without):
    rows = [
        row if reset_copies and row["t"] == 0 else row | {"obs": row["new_obs"]}
        for row in all_rows(played(env, 10))
    ]
    with pytest.raises(UserError, match=r"data\.\w+.*a copy of each observation") as error:
        read_episodes(save(tmp_path, rows, without, layout))
    assert reset_copies or "obs equals new_obs" in str(error.value)


def test_a_faulty_file_isn_t_outvoted_by_its_folder(tmp_path):
    rows = all_rows(played("CartPole-v1", 20))
    for name, each in (("a", rows), ("b", [row | {"obs": row["new_obs"]} for row in rows[:9]])):
        (tmp_path / name).mkdir()
        save(tmp_path / name, each, ("eps_id", "t"))
    with pytest.raises(UserError, match=r"b/data\.json: obs equals new_obs"):
        read_episodes(str(tmp_path))


def idle(count):
    """An agent that stands still nine steps in ten, in a world of three cells."""
    rng = np.random.default_rng(0)
    cells = np.cumsum(rng.random((count, 41)) < 0.1, axis=1) % 3
    return [episode(each, np.ones(40), truncated=True) for each in cells]


SOUND = {
    "CartPole": lambda: played("CartPole-v1", 8),
    "FrozenLake": lambda: played("FrozenLake-v1", 60),
    "Blackjack": lambda: played("Blackjack-v1", 200),
    "idle": lambda: idle(8),
    "bandit": lambda: [episode([i / 7, 0], [1], terminated=True) for i in range(1, 30)],
    "still bandit": lambda: [episode([i / 7, i / 7], [1], terminated=True) for i in range(30)],
}


@NUMBERING
@pytest.mark.parametrize("name", SOUND)
def test_sound_data_loads_in_any_order(tmp_path, capsys, name, without):
    episodes = SOUND[name]()
    rows = all_rows(episodes)
    for layout in (1, 1_000):
        assert contents(read_episodes(save(tmp_path, rows, without, layout))) == contents(episodes)
    assert not capsys.readouterr().err
    side_by_side = sorted(rows, key=lambda row: (row["eps_id"] // 4, row["t"]))
    for order in (side_by_side, np.random.default_rng(0).permutation(rows).tolist()):
        assert sum(map(len, read_episodes(save(tmp_path, order, without)))) == len(rows)


def test_what_may_be_sound_loads_with_a_warning(tmp_path, capsys):
    thinned = all_rows(played("CartPole-v1", 5))[::2]
    assert len(read_episodes(save(tmp_path, thinned))) == len(thinned)
    assert "read in pieces" in capsys.readouterr().err
    frozen = [episode([i] * 5, np.ones(4), terminated=True) for i in range(3)]
    assert contents(read_episodes(save(tmp_path, all_rows(frozen)))) == contents(frozen)
    assert "no step changes the observation" in capsys.readouterr().err


def test_a_person_who_never_moves_or_finishes_is_recorded_whole(tmp_path):
    episodes = [episode([i] * 201, np.ones(200), terminated=i > 3) for i in range(8)]
    append_episodes(tmp_path / "played.json", episodes, PLAIN)
    assert contents(read_episodes(str(tmp_path / "played.json"), PLAIN, 500)) == contents(episodes)


def with_dones(folder, lengths, first_t=0, keep=()):
    episodes = [episode(np.arange(n + 1), np.ones(n), terminated=True) for n in lengths]
    rows = [
        row | {"dones": row["terminateds"], "terminateds": False, "t": row["t"] + first_t}
        for row in all_rows(episodes)
    ]
    return save(folder, rows, {"terminateds", "truncateds"} - set(keep))


def timed_out(episodes):
    assert all(each.terminated != each.truncated for each in episodes)
    return [len(each) for each in episodes if each.truncated]


@pytest.mark.parametrize(
    ("lengths", "limit"),
    [
        ([200, 200, 200], 200),
        ([200], 200),
        ([12] * 9 + [57, 200], 200),
        ([33, 256, 256], 256),
        ([25, 25], 25),
        ([7, 12, 25, 25, 25], 25),
        ([640, 1_000, 1_000], 1_000),
        ([200, 200, 200, 500], "200 --time-limit 500"),
    ],
)
def test_dones_at_another_limit_are_refused(tmp_path, lengths, limit):
    with pytest.raises(UserError, match=f"--time-limit {limit}`.*--time-limit none"):
        read_episodes(with_dones(tmp_path, lengths), PLAIN, 500)


@pytest.mark.parametrize(
    "lengths",
    [
        [18, 29, 14],
        [14, 29, 29],
        [200, 317],
        [200, 500, 500],
        [90, 641],
        [1] * 9,
        [2, 2, 2, 3, 3, 3],
    ],
)
def test_other_dones_are_time_outs_only_at_the_env_s_limit(tmp_path, lengths):
    read = read_episodes(with_dones(tmp_path, lengths), PLAIN, 500)
    assert timed_out(read) == [length for length in lengths if length == 500]


def test_a_column_beside_dones_settles_it(tmp_path):
    for column, expected in (("terminateds", [17, 200]), ("truncateds", [])):
        path = with_dones(tmp_path, [17, 200], keep=[column])
        assert timed_out(read_episodes(path, PLAIN, 500)) == expected


@pytest.mark.parametrize(("limit", "expected"), [("200", [200, 200]), ("none", [])])
def test_converting_with_the_recording_s_limit_is_the_way_in(tmp_path, limit, expected):
    source, new = with_dones(tmp_path, [200, 31, 200], first_t=1), tmp_path / "new/folder/a.json"
    assert cli("data", "convert", source, new, "--time-limit", limit).returncode == 0
    assert timed_out(read_episodes(str(new), PLAIN, 500)) == expected
    assert json.loads(cli("data", "info", source, "--json").stdout)["episodes"] == 3


@needs_shared_data
def test_rllib_s_old_recording_ends_in_terminations():
    read = read_episodes(str(SHARED_DATA / "demonstrations/rllib_cartpole_small.json"), None, 500)
    assert (len(read), sum(map(len, read)), timed_out(read)) == (3, 102, [])
