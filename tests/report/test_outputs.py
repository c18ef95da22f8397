from pathlib import Path

import pytest

from rlhf_ray import UserError, write_report
from tests.report.test_report import made_up_run
from tests.support import cli

RELEASED_HTML = '<!doctype html>\n<html lang="en">\n<title>rlhf-ray report: CartPole-v1</title>\n'
RELEASED_HEADER = (
    "\ufeffmethod,seed,greedy_steps_to_0,steps_to_solve,training_steps_to_0,"
    "training_steps_to_threshold,final_return,queries_answered,labeller_minutes,env_steps,"
    "wall_seconds,offline_change_0"
)


@pytest.fixture
def run(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    return made_up_run(tmp_path / "run", 2_000)


@pytest.mark.parametrize(
    ("out", "name", "text"),
    [
        ("a.html", "a.csv", "method,seed,mine\n"),
        ("a.html", "a.csv", f"{RELEASED_HEADER},my notes\r\n"),
        (None, "report.csv", "mine"),
        (None, "report.html", "<!doctype html><title>Mine</title>"),
    ],
)
def test_someone_else_s_file_stops_the_report_before_it_writes(run, out, name, text):
    Path(name).write_bytes(text.encode())
    with pytest.raises(UserError, match=f"would overwrite {name}"):
        write_report([run], out)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {name: text.encode()}


def test_the_command_s_default_name_isn_t_a_given_one(run):
    Path("report.html").write_text("mine")
    assert "would overwrite report.html" in cli("report", run.path, cwd=Path.cwd()).stderr
    assert cli("report", run.path, "--out", "report.html", cwd=Path.cwd()).returncode == 0
    assert "Learning curves" in Path("report.html").read_text()


def test_earlier_reports_are_replaced(run, tmp_path):
    Path("report.html").write_text(RELEASED_HTML)
    Path("report.csv").write_bytes(f"{RELEASED_HEADER}\r\n".encode())
    for each, steps in ((run, 2_000), (made_up_run(tmp_path / "later", 7_000), 7_000)):
        write_report([each])
        assert f">{steps:,}</td>" in Path("report.html").read_text()
        assert f",{steps}," in Path("report.csv").read_text()


def test_a_missing_folder_is_made(run):
    write_report([run], "new/deeper/a.html")
    assert sorted(path.name for path in Path("new/deeper").iterdir()) == ["a.csv", "a.html"]
