import os
import re
import shlex
import subprocess
import sys

import imageio.v2 as imageio
import numpy as np
import pytest

import rlhf_ray
from docs.make_settings import render
from tests.support import COMMAND, ROOT, cli

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_settings_page_is_up_to_date():
    assert (ROOT / "docs/settings.md").read_text() == render()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_guide_from_an_own_env_to_an_exported_policy(tmp_path):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs/own-env.md").read_text(), re.DOTALL)
    env, settings, commands, use = blocks
    (tmp_path / "corridor.py").write_text(env)
    (tmp_path / "corridor.yaml").write_text(settings)
    for command in commands.splitlines():
        result = cli(*shlex.split(command)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "corridor.gif").read_bytes().startswith(b"GIF")
    assert subprocess.check_output([sys.executable, "-c", use], cwd=tmp_path, text=True) == "1\n1\n"
    # A third of untrained networks would print that too. This one heads right from everywhere.
    policy = rlhf_ray.load_policy(tmp_path / "runs/corridor")
    assert [policy.act({"position": [x]}) for x in range(7)] == [1] * 7
    assert rlhf_ray.Run(tmp_path / "runs/corridor").summary["held_out_accuracy"] > 0.8


def test_the_guide_from_a_mujoco_env_to_an_exported_policy(tmp_path):
    page = (ROOT / "docs/robots.md").read_text()
    teacher, commands, use = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    (tmp_path / "wish.py").write_text(teacher)
    for command in commands.replace("\\\n", "").splitlines():
        result = cli(*shlex.split(command)[1:], cwd=tmp_path)
        assert result.returncode == 0, result.stderr
    printed = subprocess.check_output([sys.executable, "-c", use], cwd=tmp_path, text=True)
    # Flailing ends 0.17 from the target, and keeping still 0.23.
    assert float(printed) < 0.1
    assert np.ptp(imageio.mimread(tmp_path / "reacher.gif")[-1]) > 100


def test_the_rllib_page_s_examples(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/rllib.md").read_text(), re.DOTALL)
    script = "\n".join(blocks)
    home = os.environ | {"HOME": str(tmp_path)}  # for Tune's results
    printed = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path, env=home, text=True
    )
    assert "\nfinishing " in printed
    assert "{'env_runners': {'episode_return_mean': " in printed
    assert len(list(tmp_path.glob("ray_results/*/*n_step=*/checkpoint_*/checkpoint.json"))) == 2


def test_the_guide_to_each_way_in_and_out(tmp_path):
    page = (ROOT / "docs/bring-and-take.md").read_text()
    script = ["import subprocess"]
    for kind, block in re.findall(r"```(\w+)\n(.*?)```", page, re.DOTALL):
        if kind == "yaml":
            (tmp_path / "cart.yaml").write_text(block)
        elif kind == "python":
            script.append(block)
        else:
            for line in block.replace("\\\n", "").splitlines():
                script.append(f"subprocess.run({[*COMMAND, *shlex.split(line)[1:]]}, check=True)")
    subprocess.run([sys.executable, "-c", "\n".join(script)], cwd=tmp_path, check=True)
    runs = {path.name: rlhf_ray.Run(path).summary for path in (tmp_path / "runs").iterdir()}
    assert (runs["offline"]["env_steps"], runs["offline"]["queries_answered"]) == (0, 6)
    assert runs["second"]["rankings_fitted"] == 7
    assert min(each["score"] for each in runs.values()) > 35  # random play lasts 22 steps
