"""Run folders written by each released format must keep opening, whole."""

import json
import shutil
import zlib

import pytest
import safetensors.numpy

import rlhf_ray
from rlhf_ray.feedback.export import export_labels
from tests.support import ROOT, cli, same_weights

STORED = sorted(path for path in (ROOT / "tests/stored").iterdir() if path.is_dir())


@pytest.mark.parametrize("stored", STORED, ids=lambda path: path.name)
def test_a_stored_run_acts_exports_reports_and_resumes(ray_cluster, tmp_path, stored):
    run = rlhf_ray.Run.open(shutil.copytree(stored, tmp_path / "run"))
    before, policy = run.summary, rlhf_ray.load_policy(run)
    actions = json.loads(stored.with_suffix(".json").read_text())
    assert [policy.act([float(x)]) for x in actions] == list(actions.values())
    assert export_labels(run, tmp_path / "answers.csv") == before["queries_answered"] > 0
    rlhf_ray.write_report([run], tmp_path / "report.html")

    after = rlhf_ray.resume(run, steps=before["env_steps"] + 400).summary
    assert after["updates"] == before["updates"] + 100
    assert after["queries_answered"] == before["queries_answered"]


def test_a_first_release_run_keeps_its_episode_limit_and_its_balance_of_rewards(
    ray_cluster, tmp_path
):
    """Its weight had cancelled out: a run with half the weight had twice the scale."""
    runs = [
        rlhf_ray.Run(shutil.copytree(ROOT / "tests/stored/v1-bonus", tmp_path / name))
        for name in ("whole", "half")
    ]
    settings, folder = runs[1].path / "config.yaml", runs[1].checkpoints()[-1]
    settings.write_text(settings.read_text().replace("reward_weight: 1.0", "reward_weight: 0.5"))
    index = json.loads((folder / "checkpoint.json").read_text())
    trainer = safetensors.numpy.load_file(folder / "trainer.safetensors")
    trainer["reward_scale"] *= 2
    (folder / "trainer.safetensors").write_bytes(content := safetensors.numpy.save(trainer))
    index["checksums"]["trainer"] = zlib.crc32(content)
    index["values"]["settings"]["env_reward_weight"] = 0.5
    (folder / "checkpoint.json").write_text(json.dumps(index))

    whole, half = (rlhf_ray.resume(run, steps=1_200) for run in runs)
    assert same_weights(rlhf_ray.load_policy(whole), rlhf_ray.load_policy(half))
    assert half.config.fallback_episode_steps == 2_000


@pytest.mark.parametrize("command", [["resume"], ["label", "--new-queries", 1], ["eval"]])
def test_an_env_whose_spaces_have_changed_gets_one_line(tmp_path, command):
    settings = shutil.copytree(ROOT / "tests/stored/v1-bonus", tmp_path / "run") / "config.yaml"
    settings.write_text(settings.read_text().replace("toy_envs:Line", "toy_envs:Walk"))
    result = cli(command[0], settings.parent, *command[1:])
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert "no longer has the spaces" in result.stderr
