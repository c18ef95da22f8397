import csv
import json

import numpy as np
import pytest

from rlhf_ray.config.config import Config
from rlhf_ray.episode import Episode
from rlhf_ray.errors import UserError
from rlhf_ray.feedback.export import export_labels
from rlhf_ray.feedback.query import Answer, Query
from rlhf_ray.feedback.store import Store
from rlhf_ray.storage.run_folder import Run

FORMULA = '=SUM(1,"é")'


@pytest.fixture
def run(tmp_path):
    run = Run.create(Config(out=tmp_path / "run"))
    clips = tuple(
        Episode(np.zeros((3, 1)), np.zeros(2), np.full(2, reward), True, False, epsilon=epsilon)
        for reward, epsilon in [(5.0, 0.1), (-1.0, 0.2), (0.0, 0.3)]
    )
    store = Store(run.feedback_path)
    store.add_query(Query("q", 500, clips), [])
    store.add_answer(Answer("q", FORMULA, (1, 2.5, 2.5), 4.5, (2, 0, 1)))
    store.add_answer(Answer("q", "oracle", None))
    return run


def test_json_lines_has_a_line_for_each_answer(run, tmp_path):
    assert export_labels(run, tmp_path / "labels.jsonl") == 2
    ranked, unsure = map(json.loads, (tmp_path / "labels.jsonl").read_text().splitlines())
    assert ranked.pop("answered_at").endswith("Z")
    assert ranked == {
        "query": "q",
        "step": 500,
        "labeller": FORMULA,
        "seconds": 4.5,
        "ranks": [1, 2.5, 2.5],
        "display_order": [2, 0, 1],
        "epsilons": [0.1, 0.2, 0.3],
        "env_returns": [10, -2, 0],
        "steps": [2, 2, 2],
        "goal": 1,
    }
    assert unsure["ranks"] is None


def test_csv_has_a_row_for_each_clip_and_no_formulas(run, tmp_path):
    export_labels(run, tmp_path / "labels.csv")
    rows = list(csv.DictReader((tmp_path / "labels.csv").read_text("utf-8").splitlines()))
    assert [row["labeller"] for row in rows] == [f"'{FORMULA}"] * 3 + ["oracle"] * 3
    assert [row["shown_as"] for row in rows] == ["2", "3", "1", "", "", ""]
    assert [row["rank"] for row in rows] == ["1.0", "2.5", "2.5", "", "", ""]
    assert (rows[1]["epsilon"], rows[1]["env_return"]) == ("0.2", "-2.0")


@pytest.mark.parametrize(
    "name",
    [
        "feedback.sqlite",
        "history.jsonl",
        "run.json/labels.csv",
        "report.csv",
        "checkpoints/0/a.json",
    ],
)
def test_the_runs_own_files_are_never_overwritten(run, name):
    with pytest.raises(UserError):
        export_labels(run, run.path / name)
