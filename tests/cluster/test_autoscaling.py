"""cluster.yaml's cluster, grown from zero by Ray's autoscaler. Workers can't see the run folder."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest
import ray
import torch
import yaml

import rlhf_ray
from rlhf_ray.data.formats.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.store import Store
from tests.stand_in_cloud import BUCKET, LAUNCHER, has_namespaces, stand_in_cloud
from tests.support import COMMAND, ROOT, config_file, small, wait_for

OWN = {"env": "my_task:Line", "teacher": "my_task:prefers_the_target", "demos": "demos.json"}
TRAIN = [*COMMAND, "train", "--config", "settings.yaml"]
SUBMIT = ["ray", "job", "submit", "--address", "http://127.0.0.1:8265", "--working-dir", ".", "--"]
INTERRUPTED = 130
# Added to the user's module: each node that steps the env leaves its descriptor limit in a file.
NOTING_ITS_NODE = """
class NotingItsNode(Line):
    def __init__(self, notes, **kwargs):
        import resource
        super().__init__(**kwargs)
        note = Path(notes, os.environ.get("RAY_CLOUD_INSTANCE_ID", "driver"))
        self.note = lambda: note.write_text(str(resource.getrlimit(resource.RLIMIT_NOFILE)[0]))

    def step(self, action):
        if self.total_steps == 100:
            self.note()
        return super().step(action)
"""
CAPACITY_SEEN_FROM_A_WORKER = """
import ray
from rlhf_ray.cluster.capacity import Capacity
ray.init("auto")
print(ray.get(ray.remote(lambda: str(Capacity.at_most())).remote()))
"""


def test_the_launcher_config_fits_ray_s_schema_and_opens_nothing():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(LAUNCHER, schema)
    nodes = LAUNCHER["available_node_types"]
    assert LAUNCHER["auth_mode"] == "token"
    assert "0.0.0.0" not in json.dumps(LAUNCHER)
    assert all(node["node_config"]["SecurityGroupIds"] for node in nodes.values())


def test_nodes_install_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (extras,) = re.findall(r"\.whl\)\[(.*?)\]", " ".join(LAUNCHER["setup_commands"]))
    assert set(extras.split(",")) == project["optional-dependencies"].keys() - {"dev"}


def test_setup_outlasts_another_process_s_hold_on_apt(tmp_path):
    stubs = {
        "sudo": 'exec env "$@"',
        "sleep": "",
        "apt-get": "echo $1 >> calls; case $(grep -c . calls) in 1|3) exit 100;; esac",
    }
    for name, script in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    command = ["bash", "-c", LAUNCHER["setup_commands"][0]]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    calls = (tmp_path / "calls").read_text().split()
    assert calls == ["update", "update", "install", "update", "install"]


@pytest.fixture(scope="module")
def launched_cloud():
    if not has_namespaces():
        pytest.skip("stand-in nodes need Linux namespaces, with unshare, nsenter and ip")
    with stand_in_cloud() as cloud:
        yield cloud


@pytest.fixture
def cloud(launched_cloud):
    """With no workers. Those that are asked for boot only once the test lets them."""
    yield launched_cloud
    launched_cloud.end_commands()
    launched_cloud.hold_new_machines()
    launched_cloud.lose_machines()


def project(cloud, name, **settings):
    """A user's folder: their env and teacher, demonstrations, and settings."""
    folder = cloud.private / name
    folder.mkdir()
    (folder / "my_task.py").write_text((ROOT / "tests/toy_envs.py").read_text() + NOTING_ITS_NODE)
    env = Env(small())
    write_episodes(folder / "demos.json", [play_episode(env, lambda _: 2, 0)], env.spaces)
    config_file(folder, **OWN | settings)
    return folder


def wait_for_idle_machines_to_go(cloud):
    wait_for(lambda: not cloud.machines())


def test_a_job_whose_runners_never_come_ends_and_its_results_outlive_the_head(cloud):
    folder, uri = project(cloud, "job", num_env_runners=32, runner_timeout=0.01), f"{BUCKET}/job"
    job = cloud.start(*SUBMIT, *TRAIN, "--out", "mine", "--storage", uri, cwd=folder)
    output = job.ends_with(0)
    assert output.count("Waiting for the cluster to provide 32 CPUs for runners.") == 1
    assert "was silent" not in output
    assert cloud.machines() == ["rollout", "rollout"]
    on_head = cloud.home / "rlhf-ray/mine"
    assert rlhf_ray.Run.open(on_head).summary["env_steps"] == 1_500
    with closing(Store(on_head / "feedback.sqlite")) as store:
        answers = store.answers()
    shutil.rmtree(on_head)

    script = f"""import rlhf_ray
rlhf_ray.resume({uri!r}, steps=2_000, num_env_runners=0, address="auto")
rlhf_ray.write_report([{uri!r}], "report.html")"""
    cloud.start(sys.executable, "-c", script, cwd=folder).ends_with(0)
    (fetched,) = (folder / "runs").iterdir()
    assert len(answers) == 2
    with closing(Store(fetched / "feedback.sqlite")) as store:
        assert store.answers() == answers
    assert ",2000," in (folder / "report.csv").read_text()


def test_a_learner_waits_for_the_gpu_node_that_it_brings_up(cloud):
    folder = project(cloud, "gpu", num_learners=1, device="auto")
    waiting = "Waiting for the cluster to provide 1 GPU for 1 learner."
    run = cloud.start(*TRAIN, "--address", "auto", cwd=folder)
    too_many = ["--num-learners", 3, "--set", "device=cuda", "--out", "too-many"]
    refused = cloud.start(*TRAIN, "--address", "auto", *too_many, cwd=folder)
    assert "Error: Ray has too few GPUs for 3 learners" in refused.ends_with(2)
    run.wait_until(lambda: waiting in run.output and cloud.machines() == ["learner"])
    run.send_signal(signal.SIGTERM)
    assert "Stopped. To go on" in run.ends_with(INTERRUPTED)
    assert "Traceback" not in run.output

    job = cloud.start(*SUBMIT, *TRAIN, "--set", "device=cuda", cwd=folder)
    job.wait_to_say(waiting)
    cloud.let_machines_boot()
    if torch.cuda.is_available():
        job.ends_with(0)
    else:  # the learner is placed, and finds that its node's card is only a claim
        job.wait_to_say("Error: A learner couldn't start on its GPU")
        job.ends_with(1)
    wait_for_idle_machines_to_go(cloud)


def test_a_run_takes_runners_in_as_they_come_and_outlives_their_node(cloud):
    notes = cloud.home / "notes"
    notes.mkdir()
    folder = project(
        cloud,
        "joined",
        env="my_task:NotingItsNode",
        env_kwargs={"notes": str(notes), "sleep": 5e-4},
        num_env_runners=2,
        steps=10**7,
        teacher="human",
        intervention_steps=[256, 6_000],
        wait_timeout=0.1,
    )
    run = rlhf_ray.Run(folder / "run")
    driver = cloud.start(*TRAIN, "--out", "run", "--address", "127.0.0.1:6379", cwd=folder)

    def train_on(steps):
        def reached():
            return max((row["env_steps"] for row in run.history()), default=0)

        goal = reached() + steps
        driver.wait_until(lambda: reached() >= goal)

    def nodes_that_sampled():
        return list(notes.glob("rollout-*"))

    driver.wait_to_say("Waiting for the cluster to provide 2 CPUs for runners.")
    train_on(1_000)
    cloud.let_machines_boot()
    driver.wait_to_say("Every runner has joined.")
    driver.wait_until(lambda: len(nodes_that_sampled()) == 1)
    assert cloud.machines() == ["rollout"]
    with closing(Store(run.feedback_path)) as store:
        driver.wait_until(lambda: len(store.keys()) == 2)
        assert all(store.video(key, position) for key in store.keys() for position in range(5))

    cloud.hold_new_machines()
    cloud.lose_machines()
    driver.wait_to_say("was lost")
    train_on(2_000)
    cloud.let_machines_boot()
    driver.wait_until(lambda: len(nodes_that_sampled()) == 2)
    driver.send_signal(signal.SIGINT)
    assert "was silent" not in driver.ends_with(INTERRUPTED)
    assert [row["eval/return"] for row in run.history() if "eval/return" in row][-1] > 8
    limits = {int(note.read_text()) for note in nodes_that_sampled()}
    assert limits == {resource.getrlimit(resource.RLIMIT_NOFILE)[1]}
    wait_for_idle_machines_to_go(cloud)


def test_a_search_waits_for_its_nodes_which_share_its_storage(cloud):
    folder = project(cloud, "search")
    settings = yaml.safe_load((folder / "settings.yaml").read_text())
    spec = {
        "settings": {k: v for k, v in settings.items() if k not in ("seed", "n_step")},
        "search": {"n_step": {"grid": [1, 3]}},
        "objective": "area",
        "seeds": 1,
        "confirm_seeds": 0,
    }
    (folder / "search.yaml").write_text(yaml.safe_dump(spec))
    tune, uri = [*COMMAND, "tune", "search.yaml", "--address", "auto"], f"{BUCKET}/search"
    waiting = "Waiting for the cluster to provide 1 CPU for each trial."
    search = cloud.start(*tune, "--storage", uri, cwd=folder)
    assert "give the search a --storage URI" in cloud.start(*tune, cwd=folder).ends_with(2)
    search.wait_until(lambda: waiting in search.output and cloud.machines() == ["rollout"])
    search.send_signal(signal.SIGTERM)
    assert "Stopped. To go on" in search.ends_with(INTERRUPTED)
    assert "Traceback" not in search.output, search.output

    search = cloud.start(*tune, "--storage", uri, cwd=folder)
    search.wait_to_say(waiting)
    asked = cloud.start(sys.executable, "-c", CAPACITY_SEEN_FROM_A_WORKER)
    cloud.let_machines_boot()
    assert "at most 136 CPUs and at most 2 GPUs" in asked.ends_with(0)
    search.ends_with(0)
    shutil.rmtree(folder / "runs")
    cloud.start(*COMMAND, "report", uri, "--out", "report.html", cwd=folder).ends_with(0)
    assert (folder / "report.csv").read_text().count("n_step=") == 2
    wait_for_idle_machines_to_go(cloud)
