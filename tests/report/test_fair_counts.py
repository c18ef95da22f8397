"""A run counts once, with its own method, and for no more than it shows."""

import csv
import shutil

import pytest
from matplotlib.figure import Figure

from rlhf_ray import write_report
from rlhf_ray.report import plots
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.methods import group_by_settings
from rlhf_ray.report.tables import comparison_table, results_table, steps_table
from tests.report.test_report import made_up_run

TOO_SOON = "these seeds can't tell them apart, and some runs stopped too soon to compare"


@pytest.fixture
def runs(tmp_path_factory):
    def make(solved_at, **settings):
        return [
            RunResult.read(
                made_up_run(tmp_path_factory.mktemp("run"), at, seed=seed, **settings).path
            )
            for seed, at in enumerate(solved_at)
        ]

    return make


def by_steps(a, b):
    """The chance, the ratio and the verdict."""
    return comparison_table({"A": a, "B": b}).rows[0][3:]


def solve_cell(records):
    return steps_table({"A": records}).rows[0][2]


@pytest.mark.parametrize("cut", [{"steps": 3_000}, {"stopped_at": 3_000}])
def test_runs_that_stopped_at_3000_say_nothing_about_4000(runs, cut):
    stopped, solved = runs([None] * 6, **cut), runs([4_000] * 6)
    assert by_steps(stopped, solved) == ["unknown", "over 0.75", TOO_SOON]
    assert by_steps(solved, stopped) == ["unknown", "at most 1.33", TOO_SOON]
    assert solve_cell(stopped) == "not reached in 3,000"


@pytest.mark.parametrize("budget", [4_000, 8_000])
def test_runs_that_were_still_unsolved_then_are_worse(runs, budget):
    unsolved, solved = runs([None] * 6, steps=budget), runs([4_000] * 6)
    assert by_steps(unsolved, solved) == ["0.00", f"over {budget / 4_000:.2f}", "B is better"]
    assert by_steps(solved, unsolved) == ["1.00", f"at most {4_000 / budget:.2f}", "A is better"]


def test_a_few_quick_runs_don_t_speak_for_those_that_were_cut_off(runs):
    mixed = runs([1_000] * 8 + [None] * 12, steps=3_000)
    chance, _, verdict = by_steps(mixed, runs([4_000] * 20))
    assert (chance, verdict) == ("between 0.40 and 1.00", TOO_SOON)


def test_on_equal_budgets_unsolved_runs_tie(runs):
    chance, share, verdict = by_steps(runs([2_000] * 6 + [None] * 4), runs([None] * 10))
    assert (chance[:4], share, verdict) == ("0.80", "unknown", "A is better")


def test_a_cell_is_a_bound_only_where_unsolved_runs_matter(runs):
    assert solve_cell(runs([1_000, 4_000, None])) == "over 5,000; 2 of 3 reached it"
    trimmed = runs([1_000, 2_000, 4_000, None])
    assert solve_cell(trimmed) == "3,000 (1,000 or more); 3 of 4 reached it"
    early = [*runs([1_000, 2_000, 4_000]), *runs([None], stopped_at=500)]
    assert solve_cell(early) == "between 1,500 and 3,000; 3 of 4 reached it"


def test_a_run_that_stopped_on_solving_wasn_t_watched_to_its_budget(runs):
    assert steps_table({"A": runs([4_000, 5_000])}).rows[0][4] == "not reached in 4,000 to 5,000"


def test_solving_offline_is_solving(runs):
    assert solve_cell(runs([0], steps=0)) == "0"
    assert by_steps(runs([0] * 6, steps=0), runs([0] * 6, steps=0))[:2] == ["0.50", "1.00"]


def test_the_runs_that_finished_first_don_t_decide_the_final_return(runs):
    partly = [*runs([1_000] * 6, score=300), *runs([None] * 6, stopped_at=3_000, score=300)]
    methods = {"A": partly, "B": runs([1_000] * 12, score=250)}
    assert results_table(methods).rows[0][2] == "300.0; 6 of 12 finished"
    assert comparison_table(methods).rows[1][3:] == ["between 0.50 and 1.00", "", TOO_SOON]


def test_an_unfinished_run_s_curve_isn_t_carried_on(runs):
    [finished], [unfinished] = runs([None]), runs([None], stopped_at=1_000)
    del unfinished.history[2:]
    axes = Figure().add_subplot()
    plots._draw_method(axes, "greedy", [finished, unfinished], None, 0)
    assert axes.lines[0].get_ydata()[-1] == 80


def test_instructions_make_a_method(runs):
    start = "Prefer the clip in which the lander comes down "
    records = [r for end in ("softly", "fast") for r in runs([1, 2], instructions=start + end)]
    methods = group_by_settings(records)
    assert list(methods.values()) == [records[:2], records[2:]]
    assert all(name.startswith("instructions='Prefer the clip") for name in methods)


def test_a_seed_counts_once(tmp_path, capsys):
    older = made_up_run(tmp_path / "older", None, stopped_at=500)
    run = made_up_run(tmp_path / "run", 2_000)
    copy = shutil.copytree(run, tmp_path / "copy")
    rerun = made_up_run(tmp_path / "rerun", 3_000, num_env_runners=2)
    other = made_up_run(tmp_path / "other", 4_000, seed=1)
    written = write_report([older, run, copy, rerun, other, run], tmp_path / "report.html")
    rows = csv.DictReader(written.csv.read_text("utf-8-sig").splitlines())
    assert [(row["seed"], row["steps_to_solve"]) for row in rows] == [("0", "2000"), ("1", "4000")]
    for told in (capsys.readouterr().err, written.html.read_text()):
        assert f"counted: {older.path}, {copy}, {rerun.path}." in told
