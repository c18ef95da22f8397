import os
import re
from contextlib import closing
from pathlib import Path

import yaml

import rlhf_ray
from rlhf_ray.config.files import read_settings
from rlhf_ray.feedback.query import Answer
from rlhf_ray.feedback.store import Store
from rlhf_ray.report.page import read_search
from tests.support import BONUS, cli, is_alive, running, wait_for
from tests.toy_envs import Line


def spec_file(folder, settings=None, **spec):
    base = (
        BONUS | {"steps": 800, "eval_interval": 400, "offline_probe_episodes": 0} | (settings or {})
    )
    base = {name: value for name, value in base.items() if name not in spec["search"]}
    (folder / "search.yaml").write_text(
        yaml.safe_dump({"settings": base, "objective": "final_return"} | spec)
    )
    return folder / "search.yaml"


def finished(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("trials/*/*/policy.safetensors")}


def test_a_search_outlives_a_failed_trial_and_a_kill_and_confirms_its_winner(tmp_path):
    file = spec_file(
        tmp_path,
        {"layer_norm": False, "env_kwargs": {"sleep": 5e-4}},
        search={"learning_rate": {"grid": [1e-9, 3e-3, 1e30]}},
        seeds=2,
        confirm_seeds=2,
    )
    folder, log = tmp_path / "out", tmp_path / "log"
    with running(log, "tune", file, "--out", folder) as process:
        wait_for(lambda: ": final_return" in log.read_text())
        family = process.children(recursive=True)
        process.kill()
    wait_for(lambda: not any(map(is_alive, family)))
    assert re.search(r"at most 10 runs.*\nQueries: at most about 20 .*\nTime:", log.read_text())
    done = {p: t for p, t in finished(folder).items() if rlhf_ray.Run(p.parent).summary["finished"]}

    result = cli("tune", file, "--out", folder)
    assert result.returncode == 0, result.stderr
    assert done
    assert done.items() <= finished(folder).items()
    assert result.stdout.startswith("Winner: learning_rate=0.003")
    assert "can't tell them apart" in result.stdout
    search = read_search(folder)
    assert "loss became NaN" in search["candidates"][-1]["error"]
    assert [[run[-1] for run in each["runs"]] for each in search["confirmation"]] == [
        ["2", "3"]
    ] * 2
    assert rlhf_ray.Config(**read_settings(folder / "best.yaml")).learning_rate == 3e-3
    report = (folder / "report.html").read_text()
    assert re.search("The objective against each setting.*<svg.*>learning_rate<", report, re.DOTALL)
    assert re.search(r">winner</td>.*/seed-3</td>.*>learning_rate=0.003<", report)
    assert "different search" in cli("tune", file, "--out", folder, "--set", "seeds=3").stderr


def test_optuna_with_asha_prunes_only_between_whole_runs_in_reused_actors(tmp_path):
    pids = tmp_path / "pids"
    file = spec_file(
        tmp_path,
        {"env": "tests.tuning.test_search:noting_its_process", "env_kwargs": {"path": str(pids)}},
        search={"learning_rate": {"range": [1e-6, 1e-2], "log": True}},
        algorithm="optuna",
        samples=10,
        asha=True,
        seeds=3,
        confirm_seeds=0,
    )
    result = cli("tune", file, "--out", tmp_path / "out")
    assert result.returncode == 0, result.stderr
    candidates = read_search(tmp_path / "out")["candidates"]
    assert len(candidates) == 10
    assert {len(each["runs"]) for each in candidates} == {2, 3}
    for run in (run for each in candidates for run in each["runs"]):
        assert rlhf_ray.Run(tmp_path / "out" / run).summary["queries_answered"] == 2
    assert len(set(pids.read_text().split())) <= 1 + min(10, os.cpu_count() + 2)


def noting_its_process(path):
    with Path(path).open("a") as file:
        file.write(f"{os.getpid()}\n")
    return Line()


def test_people_answer_for_all_trials_through_one_link(tmp_path):
    settings = {"teacher": "human", "intervention_steps": [256]}
    file = spec_file(
        tmp_path, settings, search={"n_step": {"grid": [1, 3]}}, seeds=1, confirm_seeds=0
    )
    folder, log = tmp_path / "out", tmp_path / "log"
    with running(log, "tune", file, "--out", folder) as process:
        wait_for(lambda: "Labelling page" in log.read_text())
        assert cli("invite", folder, "labeller-1").stdout.startswith("http://127.0.0.1")
        with closing(Store(folder / "feedback.sqlite")) as store:
            for ranks in ((1, 2, 3, 4, 5), (5, 4, 3, 2, 1)):
                store.add_answer(
                    Answer(wait_for(lambda: store.open_queries(1))[0], "labeller-1", ranks)
                )
        assert process.wait(120) == 0, log.read_text()
    assert log.read_text().count("Labelling page") == 1
    kept = [Store(path).answers() for path in folder.glob("trials/*/*/feedback.sqlite")]
    assert sorted(answer.ranks[0] for (answer,) in kept) == [1, 5]
