import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rlhf_ray
from rlhf_ray.cli.main import main
from tests.support import (
    ROOT,
    SHARED_DATA,
    cli,
    config_file,
    needs_shared_data,
    running,
    same_weights,
    wait_for,
)


@pytest.fixture(scope="module")
def lander(tmp_path_factory):
    """The main job, with an empty home folder."""
    folder, home = tmp_path_factory.mktemp("lander"), tmp_path_factory.mktemp("home")
    result = cli(
        "train",
        "--demos",
        "novice",
        "--teacher",
        "oracle",
        cwd=folder,
        env=os.environ | {"HOME": str(home)},
    )
    assert result.returncode == 0, result.stderr
    return next((folder / "runs").iterdir()), result, home


def test_the_main_job_lands_the_lander(lander):
    path, result, home = lander
    summary = json.loads((path / "summary.json").read_text())
    assert summary["steps_to_solve"] <= summary["env_steps"] < 200_000
    assert summary["queries_answered"] >= 1
    assert summary["updates"] > 2_000
    assert summary["wall_seconds"] > 0
    assert f"Score:  {summary['score']:.1f}" in result.stdout
    for name in ("policy.safetensors", "policy.mp4", "report.html"):
        assert f"{path.name}/{name}" in result.stdout
        assert (path / name).stat().st_size > 1_000
    assert re.search(r"return .* epsilon .* steps/s .* left", result.stderr)
    assert "WARNING" not in result.stderr
    assert not [entry for entry in home.iterdir() if "ray" in entry.name]


def test_a_moved_run_holds_its_score_on_other_seeds(lander, tmp_path):
    moved = shutil.copytree(lander[0], tmp_path / "moved here")
    result = json.loads(
        cli("eval", moved, "--seed", 7, "--json", "--video", tmp_path / "a.gif").stdout
    )
    assert len(result["returns"]) == 100
    assert (
        result["interval"][0]
        < result["mean_return"]
        == np.mean(result["returns"])
        < result["interval"][1]
    )
    assert result["mean_return"] >= 200
    with imageio.get_reader(tmp_path / "a.gif") as reader:
        assert reader.get_length() > 20


def test_a_policy_acts_without_ray_or_gradio(lander):
    script = (
        "import sys, gymnasium, rlhf_ray\n"
        "observation, _ = gymnasium.make('LunarLander-v3').reset(seed=0)\n"
        "print(rlhf_ray.load_policy(sys.argv[1]).act(observation), {'ray', 'gradio'} & "
        "set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script, lander[0]], text=True)
    assert re.fullmatch(r"[0-3] set\(\)\n", output)


@needs_shared_data
@pytest.mark.parametrize("name", ["lander_jsonwriter_default.json", "lander_legacy_plain.json"])
def test_data_info(monkeypatch, capsys, name):
    assert run_main(monkeypatch, "data", "info", SHARED_DATA / name, "--json") is None
    facts = json.loads(capsys.readouterr().out)
    assert (facts["episodes"], facts["steps"], round(facts["total_reward"], 2)) == (
        23,
        5_000,
        6160.04,
    )


def test_help_imports_nothing_heavy():
    script = (
        "import sys, rlhf_ray.cli.main; print({'ray', 'torch', 'gradio', 'numpy'} & "
        "set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_ctrl_c_saves_and_resume_goes_on(tmp_path):
    settings = config_file(tmp_path, steps=10**7, num_env_runners=1, env_kwargs={"sleep": 1e-4})
    path, log = tmp_path / "run", tmp_path / "log"
    run = rlhf_ray.Run(path)
    with running(
        log, "train", "--config", settings, "--out", path, start_new_session=True
    ) as process:
        wait_for(lambda: len(run.snapshots()) >= 2)
        assert "Another rlhf-ray process" in cli("resume", path).stderr
        os.killpg(process.pid, signal.SIGINT)  # as a terminal does
        assert process.wait(60) == 130
    assert f"rlhf-ray resume {path}" in log.read_text()
    assert "Traceback" not in log.read_text()
    stopped = run.summary
    assert not stopped["finished"]

    budget = stopped["env_steps"] + 2_000
    assert cli("resume", path, "--steps", budget, "--num-env-runners", 0).returncode == 0
    assert (run.summary["env_steps"], run.summary["queries_answered"]) == (budget, 2)
    assert run.summary["updates"] == stopped["updates"] + 500
    assert run.summary["wall_seconds"] > stopped["wall_seconds"]
    events = EventAccumulator(str(path / "tensorboard")).Reload()
    steps = [event.step for event in events.Scalars("train/return")]
    assert steps == sorted(set(steps))
    assert steps[0] < stopped["env_steps"] < steps[-1]


def test_a_run_s_own_config_repeats_it_and_a_finished_run_is_left_as_it_is(
    ray_cluster, tmp_path, monkeypatch
):
    run_main(
        monkeypatch,
        "train",
        "--config",
        config_file(tmp_path),
        "--steps",
        "1.2e3",
        "--out",
        tmp_path / "a",
    )
    run_main(monkeypatch, "train", "--config", tmp_path / "a/config.yaml", "--out", tmp_path / "b")
    assert rlhf_ray.resume(tmp_path / "b").summary["env_steps"] == 1_200
    assert same_weights(rlhf_ray.load_policy(tmp_path / "a"), rlhf_ray.load_policy(tmp_path / "b"))


def run_main(monkeypatch, *arguments):
    monkeypatch.setattr(sys, "argv", ["rlhf-ray", *map(str, arguments)])
    with pytest.raises(SystemExit) as stop:
        main()
    return stop.value.code


LINE = "--env tests.toy_envs:Line --teacher oracle"
MISTAKES = {
    "train --env Nowhere-v0": "Can't find the env Nowhere-v0",
    "train --env nowhere:make": "Can't load nowhere:make",
    "train --env CartPole-v1 --set action_bins=5": "is for continuous actions",
    "train --env tests.toy_envs:Blind": "draws no pictures",
    "train --set lerning_rate=1": "did you mean 'learning_rate'",
    "train --set env_kwargs={gravty:1}": "env_kwargs",
    "train --set wrappers=[TimeLimit]": "wrapper TimeLimit",
    "train --steps many": "steps can't be 'many'",
    "train --teacher nobody": "no teacher 'nobody'",
    "train --sed 1": "--sed",
    "train --config absent.yaml": "Can't read absent.yaml",
    "train --env CartPole-v1 --demos novice": "only flies LunarLander",
    "train --demos absent.json": "No demonstrations at absent.json",
    "train --demos broken.json": "broken.json, line 2: broken JSON",
    "train --demos narrow.json": "narrow.json, line 1: its observations",
    "train --out used": "used is already in use",
    "train --port {port}": "{port}",
    "train --address 127.0.0.1:1": "No Ray cluster answers",
    "train --labels-from used": "not a run folder",
    f"train {LINE} --set env_kwargs={{pays:\tnone}}": "--preset preferences",
    f"train {LINE} --preset preferences --set env_kwargs={{pays:\tnone}}": "ranks by the env",
    "resume used": "not a run folder",
    "eval absent": "not a run folder",
    "export used": "--onnx, --reward-onnx, --labels, --dataset or --pairs",
    "data info broken.json": "line 2",
    "tune absent.yaml": "Can't read absent.yaml",
}
if not torch.cuda.is_available():
    MISTAKES["train --set device=cuda"] = "GPU was asked for"


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_line_before_anything_starts(tmp_path, monkeypatch, capsys, command):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "rlhf_ray.cluster.start.start_ray", lambda *_: pytest.fail("Ray was started")
    )
    (tmp_path / "used").mkdir()
    (tmp_path / "used/notes.txt").write_text("mine")
    (tmp_path / "broken.json").write_text('\n{"type": "SampleBatch", "obs": [[')
    step = {"obs": [[0]], "new_obs": [[0]], "actions": [0], "rewards": [0], "dones": [True]}
    (tmp_path / "narrow.json").write_text(json.dumps({"type": "SampleBatch"} | step))
    before = sorted(tmp_path.rglob("*"))
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        words = [word.replace("\t", " ") for word in command.replace("{port}", port).split(" ")]
        assert run_main(monkeypatch, *words) == 2
    output = capsys.readouterr()
    assert (output.out, output.err.count("\n")) == ("", 1)
    assert MISTAKES[command].replace("{port}", port) in output.err
    assert sorted(tmp_path.rglob("*")) == before
