import csv
import json
import math
import re

import numpy as np
import pytest
from scipy.stats import trim_mean

import rlhf_ray
from rlhf_ray import Run
from rlhf_ray.report.measures import RunResult
from rlhf_ray.report.statistics import Bounds, compare, mean_band, ratio, summarise
from tests.browser import launch_browser, new_page
from tests.support import small


def made_up_run(path, solved_at, *, steps=10_000, stopped_at=None, score=210, **settings):
    """With `stopped_at`, it is unfinished."""
    run = Run.create(small(steps=steps, **settings), path)
    run.save_summary(
        {
            "finished": stopped_at is None,
            "env_steps": stopped_at or solved_at or steps,
            "queries_answered": 3,
            "labeller_seconds": 90,
            "wall_seconds": 5,
            "steps_to_solve": solved_at,
            "reward_threshold": 200,
            "score": score,
        }
    )
    rows = [
        {"env_steps": 0, "offline/return_before": -100, "offline/return_after": -40},
        {"env_steps": 1_000, "eval/return": -20, "train/return": -100},
        {"env_steps": 1_500, "feedback/intervention": 1},
        {"env_steps": 1_600, "offline/return_before": 10, "offline/return_after": 5},
        {"env_steps": 2_000, "eval/return": 80, "train/return": 90},
        {"env_steps": 3_000, "train/return": 300},
    ]
    run.history_path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return run


def test_a_run_s_measures(tmp_path):
    record = RunResult.read(made_up_run(tmp_path, None).path)
    assert record.training[1][1] == pytest.approx((0.97 * -100 + 90) / 1.97)
    figures = record.figures()
    assert (figures["greedy_steps_to_0"], figures["training_steps_to_0"]) == (2_000, 3_000)
    assert figures["steps_to_solve"] == figures["training_steps_to_threshold"] == math.inf
    assert figures["labeller_minutes"] == 1.5
    assert record.area == pytest.approx((-20 + 30 + 8 * 80) / 10, abs=0.1)
    assert record.offline_changes == [(0, 60), (1, -5)]


def test_the_interquartile_mean_and_its_interval():
    rng = np.random.default_rng(0)
    values = rng.normal(size=11)
    assert summarise(values).value == pytest.approx(trim_mean(values, 0.25))
    intervals = [summarise(rng.normal(size=20)) for _ in range(100)]
    assert 85 <= sum(each.low < 0 < each.high for each in intervals) <= 99


def known(values):
    return Bounds(np.array(values, float), np.array(values, float))


def test_probability_of_improvement():
    assert compare(known([1, 3]), known([2, 3])).chance_higher.value == (0 + 0 + 1 + 0.5) / 4
    assert not compare(known([5, 6, 7]), known([1, 2, 3])).is_clear  # three seeds can't show it
    higher, lower = known(range(20, 30)), known(range(10, 20))
    assert compare(higher, lower).is_clear
    assert compare(lower, higher).is_clear
    assert 1 < ratio(higher, lower).low < ratio(higher, lower).value == pytest.approx(24.5 / 14.5)


def test_a_mean_curve_counts_each_run_only_where_it_is_known():
    mean, low, high = mean_band(np.array([[0, np.nan], [10, 20], [20, 40]]))
    assert (mean.tolist(), low[1], high[1]) == ([10, 30], 20, 40)


def test_methods_are_compared_and_users_text_stays_text(tmp_path):
    solved = {
        "=1+1": range(1_000, 7_000, 1_000),
        "<b>$x^$": [None] * 6,
        "same": range(1_100, 7_100, 1_000),
    }
    runs = [
        made_up_run(tmp_path / f"{i}-{seed}", steps, seed=seed, demos=name)
        for i, (name, each) in enumerate(solved.items())
        for seed, steps in enumerate(each)
    ]
    rlhf_ray.write_report(runs, tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text()
    assert "<b>" not in html
    html = re.sub(' data-title="[^"]*"', "", html)
    assert re.search(
        r"demos==1\+1</td><td>demos=&lt;b.*steps to solve.*demos==1\+1 is better", html
    )
    assert re.search(r"demos==1\+1</td><td>demos=same</td><td>steps to solve.*can&#39;t tell", html)
    rows = list(csv.DictReader((tmp_path / "report.csv").read_text("utf-8-sig").splitlines()))
    assert [row["steps_to_solve"] for row in rows[5:7]] == ["6000", ""]
    assert rows[0]["offline_change_1"] == "-5"


def test_a_run_s_own_report_shows_its_plot_and_video_with_no_other_file(ray_cluster, tmp_path):
    run = rlhf_ray.train(small(out=tmp_path))
    with launch_browser() as browser:
        page, requests = new_page(browser), []
        page.on("request", lambda request: requests.append(request.url))
        page.goto((run.path / "report.html").as_uri())
        page.wait_for_function("() => document.querySelector('video').videoWidth === 64")
        curves = page.locator("svg").first
        assert "Greedy return" in curves.text_content()
        assert curves.locator(".asked use").count() == 2
        assert "after intervention 2" in page.inner_text("body")
    assert [url for url in requests if not url.startswith("data:")] == [
        (run.path / "report.html").as_uri()
    ]
