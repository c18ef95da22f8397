"""A private Ray starts on a slow machine, stands until the run is saved, and never outlives it."""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import ray

from rlhf_ray import Run
from rlhf_ray.processes.signals import sigterm_as_ctrl_c
from tests.support import ROOT, config_file, is_alive, running, wait_for

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")

# The first raylet, or as many as the argument says, is given up as Ray gives one up after 30 s.
SLOW_START = """
import signal, sys, psutil, ray
from ray._private.node import Node
from rlhf_ray import UserError
from rlhf_ray.cluster.start import ray_session

start, failures, family = Node.start_ray_processes, int(sys.argv[1]), []

def time_out(node):
    global failures
    start(node)
    family.extend(psutil.Process().children(recursive=True))
    if (failures := failures - 1) >= 0:
        raise Exception("The current node timed out during startup. This could happen...")

Node.start_ray_processes = time_out
try:
    with ray_session(1):
        print(ray.get(ray.remote(lambda: "It works.").remote()))
        signal.raise_signal(signal.SIGTERM)
        print("SIGTERM was ignored.")
except KeyboardInterrupt:
    pass
except UserError as error:
    print(error)
assert len(family) > 4
assert not [each for each in family if each.is_running() and each.status() != "zombie"]
"""
STUCK_AGENTS = """
import sys, time
if any("agent" in word for word in sys.orig_argv[:3]):
    time.sleep(600)
"""
BUSY_WORKER = """
import os, subprocess, time, ray
from rlhf_ray.cluster.start import ray_session

with ray_session(1):
    ray.get(ray.remote(lambda: subprocess.Popen(["sleep", "600"]).pid).remote())
    if not (fork := os.fork()):  # as a vector env's would, it holds all of the driver's pipes
        time.sleep(600)
    print(fork, flush=True)
    time.sleep(600)
"""


def test_only_the_first_sigterm_counts_and_as_ctrl_c():
    heard, before = [], signal.getsignal(signal.SIGTERM)
    with sigterm_as_ctrl_c():
        previous = signal.signal(signal.SIGINT, lambda number, _: heard.append(number))
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGINT, previous)
    assert heard == [signal.SIGINT]
    assert signal.getsignal(signal.SIGTERM) == before


def test_sigterm_to_every_process_saves_the_run_and_leaves_nothing(tmp_path):
    settings = config_file(
        tmp_path,
        teacher="human",
        steps=10**7,
        intervention_steps=[10**6],
        num_env_runners=1,
        num_learners=1,
    )
    run, log = Run(tmp_path / "run"), tmp_path / "log"
    command = ["train", "--config", settings, "--out", run.path]
    with running(log, *command, start_new_session=True) as driver:
        wait_for(lambda: run.history() or driver.poll() is not None)
        family = driver.children(recursive=True)
        needed = [each for each in family if is_alive(each) and "ray::" in each.name()]
        driver.suspend()  # or it might save before the others had reacted
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.terminate()
        os.killpg(driver.pid, signal.SIGTERM)
        time.sleep(1)
        assert len(needed) >= 3  # the runner, the learner and the page
        assert all(map(is_alive, needed))
        driver.resume()
        assert driver.wait(120) == 130, log.read_text()
    assert not any(map(is_alive, family))
    assert "SIGTERM" not in log.read_text()
    steps = run.summary["env_steps"]
    assert steps >= run.history()[-1]["env_steps"] > 0
    assert log.read_text().endswith(
        f"Saved at {steps:,} env steps. To go on: rlhf-ray resume {run.path}\n"
    )


def test_an_env_in_a_worker_can_still_terminate_its_simulator(ray_cluster):
    def start_and_terminate():
        simulator = subprocess.Popen(["sleep", "30"])
        simulator.terminate()
        return simulator.wait()

    assert ray.get(ray.remote(start_and_terminate).remote()) == -signal.SIGTERM


def test_kill_9_ends_even_what_workers_started():
    with psutil.Popen(
        [sys.executable, "-c", BUSY_WORKER], cwd=ROOT, stdout=subprocess.PIPE
    ) as driver:
        fork = psutil.Process(int(driver.stdout.readline()))
        family = set(driver.children(recursive=True)) - {fork}
        names = [each.name() for each in family]
        driver.kill()
    try:
        assert "sleep" in names
        wait_for(lambda: not any(map(is_alive, family)), 30)
    finally:
        fork.kill()


@pytest.mark.parametrize(
    ("failures", "outcome"),
    [(1, "It works."), (2, "Ray did not start (The current node timed out during startup): check")],
)
def test_a_start_that_times_out_is_tried_again_then_explained(tmp_path, failures, outcome):
    (tmp_path / "sitecustomize.py").write_text(STUCK_AGENTS)
    result = subprocess.run(
        [sys.executable, "-c", SLOW_START, str(failures)],
        cwd=ROOT,
        env=os.environ | {"PYTHONPATH": str(tmp_path)},
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (result.returncode, result.stderr) == (0, "Ray is slow to start. Trying again.\n")
    [line] = result.stdout.splitlines()
    assert line.startswith(outcome)
