"""A real disk that fills or turns read-only: a small tmpfs in a mount namespace of its own."""

import errno
import re
import shutil
import subprocess
from pathlib import Path

import psutil
import pytest
from playwright.sync_api import expect

from rlhf_ray import Run
from tests.browser import launch_browser, open_link, wait_until_playing
from tests.support import COMMAND, ROOT, can_unshare, config_file, wait_for

pytestmark = pytest.mark.skipif(not can_unshare(), reason="needs Linux mount namespaces")


def fill(path):
    with pytest.raises(OSError) as full, path.open("wb", buffering=0) as file:
        for _ in range(10_000):
            file.write(bytes(4_096))
    assert full.value.errno == errno.ENOSPC


def test_answers_wait_in_the_browser_and_the_run_ends_with_one_line(tmp_path):
    disk, log = tmp_path / "disk", tmp_path / "log"
    disk.mkdir()
    settings = config_file(tmp_path, teacher="human", clips_per_query=3)
    # The shell outlives the command, and the disk with it.
    script = 'mount -t tmpfs -o size=8m none "$0" && "$@"; echo "exit $?"; read _'
    command = [*COMMAND, "train", "--config", settings, "--out", disk / "run"]
    with log.open("w") as file:
        shell = psutil.Popen(
            ["unshare", "-rm", "sh", "-c", script, disk, *command],
            cwd=ROOT,
            stdin=subprocess.PIPE,
            stdout=file,
            stderr=file,
        )
    inside = Path(f"/proc/{shell.pid}/root", *disk.parts[1:])
    try:
        with launch_browser() as browser:
            link = wait_for(lambda: re.search(r"Labelling page: (\S+)\n", log.read_text()))[1]
            page = open_link(browser, link)
            wait_until_playing(page, 3)
            wait_for(lambda: "Waiting for rankings" in log.read_text())
            fill(inside / "filler")
            page.keyboard.type("123\n")
            expect(page.locator("#warning")).to_contain_text(re.compile("disk.*1 answer will be"))
            wait_for(lambda: "database or disk is full" in log.read_text())

            (inside / "filler").unlink()
            expect(page.locator("#answered")).to_contain_text("1 answer")
            wait_for(lambda: log.read_text().count("Waiting for rankings") == 2)
            fill(inside / "filler")
            shell.children()[0].terminate()
            wait_for(lambda: "exit " in log.read_text())
        kept = Run(shutil.copytree(inside / "run", tmp_path / "kept"))
    finally:
        for process in (*shell.children(), shell):
            process.kill()
    assert re.search(r"\nError: Can't write to .*make room.*\nexit 2\n$", log.read_text())
    assert "Traceback" not in log.read_text()
    assert b"guest-1" in kept.feedback_path.read_bytes()
    assert kept.checkpoints()


@pytest.mark.parametrize("command", [["resume"], ["label"], ["invite", "labeller-1"]])
def test_a_read_only_disk_gets_one_line(tmp_path, command):
    run = shutil.copytree(ROOT / "tests/stored/v1-bonus", tmp_path / "run")
    script = 'mount --bind -o ro "$0" "$0" && exec "$@"'
    result = subprocess.run(
        ["unshare", "-rm", "sh", "-c", script, run, *COMMAND, command[0], run, *command[1:]],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 2
    assert re.fullmatch(r"Error: Can't write to .*writable.*\n", result.stderr)
