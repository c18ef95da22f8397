"""Run folders written by each released format must keep opening, whole."""

import json
import shutil

import pytest

import rlhf_ray
from rlhf_ray.feedback.export import export_labels
from tests.support import ROOT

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
