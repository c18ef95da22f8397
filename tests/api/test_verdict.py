"""A run from rankings alone says whether it worked, wherever its results are shown."""

import json

import pytest

import rlhf_ray
from rlhf_ray import UserError
from rlhf_ray.cli.runs import _print_result, evaluate
from rlhf_ray.envs.build import Env
from tests.support import SMALL, TAUGHT_RETURN, small, true_return

pytestmark = pytest.mark.usefixtures("ray_cluster")

TARGET = "tests.toy_envs:prefers_the_target"
WISH = {
    "preset": "preferences",
    "env_kwargs": {"pays": "none"},
    "teacher": TARGET,
    "intervention_steps": [256, 512, 768, 1_024, 1_536, 2_048],
    "max_queries": 20,
    "steps": 3_500,
}


def test_a_taught_run_leads_with_its_verdict_and_never_with_a_score_of_0(tmp_path, capsys):
    run = rlhf_ray.train(small(out=tmp_path, eval_episodes=60, **WISH))
    summary, truth = run.summary, true_return(rlhf_ray.load_policy(run))
    assert (summary["taught"], summary["preferred_to_earlier"]) == (True, 1)
    assert summary["teacher_score"] == pytest.approx(truth, abs=1.5)
    assert (summary["queries_answered"], summary["memory_would_help"]) == (20, False)
    assert summary["video_seconds"] == round(20 * 5 * 20 / Env(small()).frames_per_second, 2)

    _print_result(run)
    evaluate(str(run.path), episodes=3)
    printed, page = capsys.readouterr().out, (run.path / "report.html").read_text()
    assert printed.count("Taught: yes.") == printed.count("teacher's function gives it") == 2
    assert "Score" not in printed
    assert "Mean return" not in printed
    assert page.index("Taught: yes.") < page.index("Learning curves")
    assert "not reached" not in page

    # The blind test was of the policy that this one replaces.
    assert rlhf_ray.resume(run).summary["preferred_to_earlier"] == 1
    assert rlhf_ray.resume(run, steps=3_600).summary["preferred_to_earlier"] is None


def test_random_ranks_are_told_plainly_with_a_next_step_that_works(tmp_path, capsys):
    for seed in range(2):  # about one run in thirty passes by luck
        settings = WISH | {"teacher": "random", "seed": seed, "out": tmp_path / str(seed)}
        if not (run := rlhf_ray.train(small(**settings))).summary["taught"]:
            break
    assert (run.summary["taught"], run.summary["teacher_score"]) == (False, None)
    _print_result(run)
    printed = capsys.readouterr().out
    assert "Taught: no." in printed
    assert "no steady pattern" in printed
    assert f"rlhf-ray resume {run.path} --steps 7000 --max-queries 40" in printed
    summary = rlhf_ray.resume(run, steps=7_000, max_queries=40, teacher=TARGET).summary
    assert (summary["queries_answered"], summary["preferred_to_earlier"] is None) == (40, False)


def test_a_labeller_who_answers_at_random_is_found_out_and_spoils_nothing(tmp_path):
    team = {"teacher": f"{TARGET}, random, {TARGET}"}
    run = rlhf_ray.train(small(out=tmp_path, **WISH | team))
    trust = run.summary["trust"]
    assert trust.pop("simulated random 2") < 0.1
    assert min(trust.values()) > 0.9
    assert true_return(rlhf_ray.load_policy(run)) > TAUGHT_RETURN


def test_a_search_can_go_by_the_teacher_s_score(tmp_path):
    spec = {"search": {"max_queries": {"grid": [0, 20]}}, "objective": "teacher_score"}
    settings = {name: value for name, value in (SMALL | WISH).items() if name != "max_queries"}
    (file := tmp_path / "search.yaml").write_text(
        json.dumps(spec | {"settings": settings, "seeds": 1, "confirm_seeds": 0})
    )
    search = rlhf_ray.tune(file, out=tmp_path / "search")
    best, _ = json.loads((search.path / "search.json").read_text())["candidates"]
    assert best["settings"] == {"max_queries": 20}
    summary = rlhf_ray.Run(search.path / best["runs"][0]).summary
    assert best["objective"] == summary["teacher_score"] > TAUGHT_RETURN
    with pytest.raises(UserError, match="teacher_score needs teacher"):
        rlhf_ray.tune(file, out=tmp_path / "other", changes={"teacher": "random"})
