"""The package as users install it. Its libraries come from this environment, to save time."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_main_job_runs_outside_the_checkout(tmp_path, source):
    def run(*command, cwd=tmp_path, **kwargs):
        result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, **kwargs)
        assert result.returncode == 0, result.stderr
        return result.stdout

    clone, site = tmp_path / "clone", tmp_path / "site"
    shutil.copytree(
        ROOT / "rlhf_ray", clone / "rlhf_ray", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    pip = [sys.executable, "-m", "pip"]
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--no-build-isolation", clone)
        package = next(tmp_path.glob("*.whl"))
    else:
        run("git", "init", cwd=clone)
        run("git", "add", ".", cwd=clone)
        run(
            "git",
            "-c",
            "user.name=test",
            "-c",
            "user.email=test@localhost",
            "commit",
            "-m",
            "test",
            cwd=clone,
        )
        package = f"git+{clone.as_uri()}"
    run(*pip, "install", "--no-deps", "--no-build-isolation", "--target", site, package)
    shutil.rmtree(clone)

    environment = os.environ | {"PYTHONPATH": str(site)}
    assert str(site) in run(
        sys.executable, "-c", "import rlhf_ray; print(rlhf_ray)", env=environment
    )
    installed = {p.relative_to(site) for p in site.glob("rlhf_ray/**/*") if p.is_file()}
    assert {
        p.relative_to(ROOT)
        for p in ROOT.glob("rlhf_ray/**/*")
        if p.is_file() and p.suffix != ".pyc"
    } <= installed
    job = [
        "train",
        "--demos",
        "novice",
        "--teacher",
        "oracle",
        "--steps",
        "2000",
        "--set",
        "pretrain_updates=200",
        "--set",
        "eval_episodes=4",
    ]
    assert "Score:" in run(site / "bin/rlhf-ray", *job, env=environment)
