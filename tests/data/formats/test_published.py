"""Arrays and tables as other libraries and people save them."""

import json
import pickle
import re
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rlhf_ray import Config, UserError
from rlhf_ray.data.demonstrations import describe_episodes, load_demonstrations
from rlhf_ray.data.formats.reading import read_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from tests.data.formats.test_rllib_json import EPISODES, OBS, STEPS, batch, contents, lines, pack
from tests.support import PLAIN, SHARED_DATA, cli, needs_shared_data

WRITTEN = Path(__file__).with_name("written")
CART = Env(Config(env="CartPole-v1", max_episode_steps=12))
PLAYED = [
    play_episode(CART, act, seed)
    for seed, act in enumerate([lambda _: 1, lambda play: len(play.actions) % 2, lambda _: 0])
]
LENGTHS = [len(each) for each in PLAYED]
IS_LAST = np.concatenate([np.arange(n) == n - 1 for n in LENGTHS])
COLUMNS = {
    "observations": np.concatenate([each.observations[:-1] for each in PLAYED]),
    "next_observations": np.concatenate([each.observations[1:] for each in PLAYED]),
    "actions": np.concatenate([each.actions for each in PLAYED]),
    "rewards": np.concatenate([each.rewards for each in PLAYED]),
    "terminals": IS_LAST & np.repeat([each.terminated for each in PLAYED], LENGTHS),
    "timeouts": IS_LAST & np.repeat([each.truncated for each in PLAYED], LENGTHS),
}
WHOLE = contents(PLAYED)
# With no last observations, a termination repeats the one before, and a time-out loses a step.
LACKING = [
    ([*seen[:-1], seen[-2]], acts, paid, True, False)
    if terminated
    else (seen[:-1], acts[:-1], paid[:-1], False, True)
    for seen, acts, paid, terminated, _ in WHOLE
]


def read(path, **options):
    return contents(read_episodes(str(path), CART.spaces, 12, **options))


def without(*names):
    return {name: column for name, column in COLUMNS.items() if name not in names}


def save_hdf5(path, **columns):
    with h5py.File(path, "w") as file:
        for name, column in columns.items():
            file[name] = column


def test_imitation_s_and_d3rlpy_s_own_files(tmp_path, capsys):
    assert [each.terminated for each in PLAYED] == [True, False, True]
    assert read(WRITTEN / "imitation") == WHOLE
    with pa.ipc.open_stream(next(WRITTEN.glob("imitation/*.arrow"))) as stream:
        pq.write_table(stream.read_all(), tmp_path / "as on the hub.parquet")
    assert read(tmp_path) == WHOLE
    assert capsys.readouterr().err == ""
    assert read(WRITTEN / "d3rlpy.h5") == LACKING
    assert "lose their last step: 1." in capsys.readouterr().err


@needs_shared_data
@pytest.mark.parametrize(
    ("name", "episodes", "steps"),
    [("imitation_cartpole_final.npz", 57, 26_964), ("sb_expert_cartpole.npz", 100, 49_527)],
)
def test_published_files(name, episodes, steps):
    path = str(SHARED_DATA / "demonstrations" / name)
    facts = describe_episodes(read_episodes(path))
    assert (facts["episodes"], facts["steps"], facts["total_reward"]) == (episodes, steps, steps)
    fitted = read_episodes(path, CART.spaces, 500)
    assert all(each.truncated == (len(each) >= 499 and not each.terminated) for each in fitted)
    assert sum(each.truncated for each in fitted) > 10
    assert max(np.abs(np.diff(each.observations[:, 0])).max() for each in fitted) < 0.1


@pytest.mark.parametrize(("suffix", "save"), [("npz", np.savez_compressed), ("hdf5", save_hdf5)])
@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        (COLUMNS, WHOLE),
        (without("next_observations"), LACKING),
        # Time-outs unmarked, as in early D4RL.
        (
            without("next_observations", "timeouts"),
            [LACKING[0], (*LACKING[1][:4], False), LACKING[2]],
        ),
        (without("terminals", "timeouts") | {"terminals": IS_LAST}, WHOLE),
        (without("timeouts") | {"episode_terminals": IS_LAST}, WHOLE),
        ({name.upper(): np.float32(column) for name, column in COLUMNS.items()}, WHOLE),
        (
            without("next_observations")
            | {"observations": np.concatenate([each.observations for each in PLAYED])},
            WHOLE,
        ),
        (
            without("next_observations", "terminals", "timeouts")
            | {"episode_starts": np.roll(IS_LAST, 1), "actions": COLUMNS["actions"][:, None]},
            LACKING,
        ),
    ],
)
def test_plain_arrays(tmp_path, suffix, save, columns, expected):
    save(path := tmp_path / f"data.{suffix}", **columns)
    assert read(path) == expected


def test_hdf5_with_a_group_for_each_episode_and_no_reach_into_other_files(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for number, each in zip((1, 2, 10), PLAYED, strict=True):
            group = file.create_group(f"data/demo_{number}")
            group["obs/cart"], group["obs/pole"] = np.split(each.observations, 2, axis=1)
            group["actions"], group["rewards"] = each.actions, each.rewards
            group["dones"] = np.arange(len(each)) == len(each) - 1
    assert read(tmp_path / "a.h5") == WHOLE
    link = h5py.ExternalLink(str(tmp_path / "a.h5"), "data/demo_1/rewards")
    save_hdf5(tmp_path / "b.h5", **COLUMNS | {"rewards": link})
    with pytest.raises(UserError, match="is a link"):
        read(tmp_path / "b.h5")


def table():
    names = ["x", "speed", "angle", "spin"]
    seen = dict(zip(names, COLUMNS["observations"].T, strict=True))
    following = zip(names, COLUMNS["next_observations"].T, strict=True)
    rest = {"action": COLUMNS["actions"], "reward": COLUMNS["rewards"], "done": IS_LAST}
    return pd.DataFrame(seen | rest | {f"next_{name}": column for name, column in following})


def clean(**options):
    return table().to_csv(index=False, **options)


def in_cells(form):
    cells = {name: list(map(form, COLUMNS[name])) for name in ("observations", "next_observations")}
    return pd.DataFrame(COLUMNS | cells).to_csv()


SPREADSHEETS = {
    "clean": clean,
    "with an index": lambda: table().to_csv(),
    "semicolons and decimal commas": lambda: clean(sep=";", decimal=","),
    "quoted decimal commas": lambda: clean(decimal=","),
    "remarks": lambda: table().assign(Remarks="fine, checked.").to_csv(index=False),
    "tabs": lambda: clean(sep="\t"),
    "a BOM, CRLF and capitals": lambda: "\ufeff" + clean(lineterminator="\r\n").upper(),
    "a title": lambda: "Pole, state, action;;\n;;;\n" + clean(sep=";", decimal=","),
    "sep=": lambda: "sep=;\n" + clean(sep=";"),
    "empty rows and columns": lambda: clean().replace("\n", ",,\n\n") + "," * 12 + "\n",
    "spaces": lambda: "# " + clean().replace(",", ", "),
    "lists": lambda: in_cells(lambda row: str(row.tolist())),
    "NumPy's lists": lambda: in_cells(lambda row: np.array2string(row, 30, floatmode="unique")),
    "sorted by step": lambda: (
        table()
        .drop(columns=[name for name in table() if name.startswith("next")])
        .assign(Episode=np.repeat(["c", "b", "a"], LENGTHS))
        .assign(Step=np.concatenate([np.arange(n) for n in LENGTHS]))
        .sort_values("Step", kind="stable")
        .to_csv(index=False)
    ),
}


@pytest.mark.parametrize("name", SPREADSHEETS)
def test_csv_as_it_is_really_saved(tmp_path, name):
    (path := tmp_path / "data.csv").write_bytes(SPREADSHEETS[name]().encode())
    assert read(path) == (LACKING if name.startswith("sorted") else WHOLE)


def test_numbered_columns_go_by_number_and_parquet_takes_the_same_names(tmp_path):
    seen = {f"obs_{i}": [i, i + 1.0] for i in range(11)}
    frame = pd.DataFrame(seen | {"Action": 0, "action_prob": 0.5, "reward": 1, "done": [0, 1]})
    frame.sort_index(axis=1).to_csv(tmp_path / "a.csv")
    frame.sort_index(axis=1).to_parquet(tmp_path / "a.parquet")
    for episode in read_episodes(str(tmp_path)):
        assert episode.observations[0].tolist() == list(range(11))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x;action;reward\n0,5;1;1\n1.000;1;1\n", r"0,5 \(line 2, x\) has a comma and 1.000"),
        ('x,action,reward\n"1,500",1,1\n', "decimals or thousands"),
        ("x,action,reward\n1,1,1\n\n2,left,1\n", "line 4: action is 'left'"),
        ("x,action,reward\n(1.5),1,1\n2,1,1\n", "line 2: x is '.1.5.'"),
        ("x,action,reward\n1,1,1\n2,,1\n", "line 3: action is ''"),
        ("x,action,reward\n1,1,1\nTotal,2\n", "line 3 has 2 cells"),
        ("x,action,reward,rew\n1,1,1,1\n", "reward and rew could hold the same"),
        ("x,key,reward\n1,1,1\n", "no line names a column of actions.*demo_columns"),
        ("x,action\n1,1\n2,1\n", "rewards is missing"),
        ("x,y,action,reward\n1,1,1,1\n", "which columns are observed"),
    ],
)
def test_csv_that_is_ambiguous_or_broken_gets_the_cause(tmp_path, text, cause):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(UserError, match=cause):
        read_episodes(str(tmp_path / "a.csv"), PLAIN)


def test_columns_can_be_named_and_rewards_left_out_where_nothing_reads_them(tmp_path):
    frame = table().drop(columns="reward").rename(columns={"action": "Key Pressed"})
    frame.assign(note="fine").to_csv(path := tmp_path / "a.csv")
    names = {"obs": ["x", "speed", "angle", "spin"], "action": "key pressed"}
    config = CART.settings.replace(preset="preferences", demos=str(path), demo_columns=names)
    unpaid = [(seen, acts, [0] * len(acts), *rest) for seen, acts, _, *rest in WHOLE]
    assert contents(load_demonstrations(config, CART)) == unpaid
    for reader in ({"teacher": "oracle"}, {"env_reward_weight": 1}):
        with pytest.raises(UserError, match="rewards is missing"):
            load_demonstrations(config.replace(**reader), CART)
    options = ["--column", "obs=x,speed,angle,spin", "--column", "actions=Key Pressed"]
    assert json.loads(cli("data", "info", path, "--json", *options).stdout)["steps"] == sum(LENGTHS)


class Traps:
    def __reduce__(self):
        return pytest.fail, ("it was unpickled",)


def test_nothing_is_unpickled_and_the_advice_works(tmp_path, monkeypatch):
    from imitation.data.types import TrajectoryWithRew

    np.savez(tmp_path / "a.npz", **COLUMNS, infos=np.array([Traps()]))
    assert read(tmp_path / "a.npz") == WHOLE
    np.savez(tmp_path / "a.npz", **COLUMNS | {"actions": np.array([Traps()])})
    with pytest.raises(UserError, match="actions: it is pickled"):
        read(tmp_path / "a.npz")

    (path := tmp_path / "a.pkl").write_bytes(pickle.dumps(Traps()))
    with pytest.raises(UserError, match="it is a pickle") as error:
        read(path)
    theirs = [TrajectoryWithRew(e.observations, e.actions, None, True, e.rewards) for e in PLAYED]
    path.write_bytes(pickle.dumps(theirs))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "demos").mkdir()
    exec("\n".join(re.findall(r"(?m)^    (.*)", str(error.value))), {"FILE": path})
    assert read(tmp_path / "demos") == WHOLE


def test_rllib_s_other_forms(tmp_path):
    packed = batch(obs=[pack(np.float32(row)) for row in OBS])
    for record in (packed, {"value": batch()}, {"item": json.dumps(batch())}):
        (tmp_path / "a.json").write_bytes(lines(record))
        assert contents(read_episodes(str(tmp_path / "a.json"), PLAIN)) == contents(EPISODES)

    in_turn = sorted(STEPS, key=lambda step: step["t"])
    pieces = [batch(part, without=["new_obs"]) for part in (in_turn[:4], in_turn[4:])]
    (tmp_path / "a.json").write_bytes(lines(*pieces))
    cut = [each[:3] for each in contents(each.clip(0, len(each) - 1) for each in EPISODES)]
    found = read_episodes(str(tmp_path / "a.json"), PLAIN)
    assert [each[:3] for each in contents(found)] == cut
    assert not any(each.terminated for each in found)


@pytest.mark.parametrize("compressed", [[], ["obs", "new_obs"]])
def test_parquet_with_a_batch_a_row_as_rllib_writes_it(tmp_path, compressed):
    from ray.rllib.offline.json_writer import _to_json_dict
    from ray.rllib.policy.sample_batch import SampleBatch

    rows = []
    for part in (STEPS[:5], STEPS[5:]):
        columns = {name: np.array(each) for name, each in batch(part).items() if name != "type"}
        rows.append(_to_json_dict(SampleBatch(columns), compressed))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert contents(read_episodes(str(tmp_path), PLAIN)) == contents(EPISODES)


def test_atari_frames_in_other_layouts(tmp_path, monkeypatch):
    import gymnasium as gym
    import minari

    env = Env(Config(env="ALE/Pong-v5", env_kwargs={"repeat_action_probability": 0}))
    played = play_episode(env, lambda _: 0, seed=1, limit=40)
    stacks = np.moveaxis(played.observations, 1, -1)
    for stored in (stacks, np.float32(stacks) / 128 - 1, stacks / 255):
        np.savez(tmp_path / "a.npz", obs=stored, actions=played.actions, rewards=played.rewards)
        [found] = read_episodes(str(tmp_path / "a.npz"), env.spaces)
        assert np.array_equal(found.observations, played.observations)

    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    collector = minari.DataCollector(gym.make("ALE/Pong-v5", repeat_action_probability=0))
    collector.reset(seed=1)
    for _ in range(40):
        collector.step(0)
    with pytest.warns(UserWarning):
        collector.create_dataset("pong-v0")
    [found] = read_episodes("minari:pong-v0", env.spaces)
    assert (found.seed, found.observations.shape) == (1, played.observations.shape)
    assert np.array_equal(found.observations[9, :-1], found.observations[8, 1:])
    assert np.abs(found.observations[5:].astype(int) - played.observations[5:]).mean() < 2
