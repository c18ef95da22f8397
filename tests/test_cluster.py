"""cluster.yaml's own commands, run here on loopback, with nodes that can't see the run folder."""

import json
import os
import re
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path

import boto3
import jsonschema
import psutil
import pytest
import ray
import yaml
from moto.server import ThreadedMotoServer

import rlhf_ray
from rlhf_ray.datasets.rllib_json import write_episodes
from rlhf_ray.envs.build import Env
from rlhf_ray.envs.play import play_episode
from rlhf_ray.feedback.store import Store
from tests.support import COMMAND, ROOT, cli, config_file, is_alive, small, wait_for

LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
# The `ray` command. The setting that keeps Ray on loopback also makes it refuse to start a second
# node, so the command's own check, and nothing else, is shown that setting turned off.
RAY = [
    sys.executable,
    "-c",
    "import types; from ray.scripts import scripts as s;"
    "shown = vars(s.ray_constants) | {'ENABLE_RAY_CLUSTER': True};"
    "s.ray_constants = types.SimpleNamespace(**shown);"
    "s.main()",
]
OWN = {"env": "my_task:Line", "teacher": "my_task:prefers_the_target", "demos": "demos.json"}


def test_the_launcher_config_fits_ray_s_schema_and_opens_nothing():
    schema = json.loads((Path(ray.__file__).parent / "autoscaler/ray-schema.json").read_text())
    jsonschema.validate(LAUNCHER, schema)
    nodes = LAUNCHER["available_node_types"]
    assert LAUNCHER["auth_mode"] == "token"
    assert "0.0.0.0" not in json.dumps(LAUNCHER)
    assert all(node["node_config"]["SecurityGroupIds"] for node in nodes.values())
    assert [name for name, node in nodes.items() if "GPU" in node["resources"]] == ["learner"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def can_unshare():
    return (
        shutil.which("unshare")
        and not subprocess.run(["unshare", "-rm", "true"], capture_output=True).returncode
    )


@dataclass
class Cluster:
    address: str
    dashboard: str
    environment: dict
    home: Path
    private: Path  # workers see an empty folder here
    stack: ExitStack

    def start_node(self, command, *extra, hidden=False):
        """Runs a `ray start` line of cluster.yaml, on this cluster's ports."""
        words = shlex.split(command.replace("$RAY_HEAD_IP:6379", self.address))
        # The autoscaler would call AWS.
        words = [word for word in words if not word.startswith(("--autoscaling", "--port"))]
        words[words.index("ray") : words.index("ray") + 1] = RAY
        ports = [
            f"--{name}-port={free_port()}"
            for name in ("dashboard-agent-listen", "runtime-env-agent")
        ]
        words = [
            "env",
            *words,
            *extra,
            *ports,
            "--min-worker-port=0",
            "--max-worker-port=0",
            "--block",
        ]
        if hidden:
            words = [
                "unshare",
                "-rm",
                "sh",
                "-c",
                'mkdir -p "$1" && mount -t tmpfs none "$0" && mount -t tmpfs none "$1" '
                '&& shift && exec "$@"',
                self.private,
                self.home / "ray/session_latest/runtime_resources",  # Ray's copies of a job's files
                *words,
            ]
        log = self.home / f"{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            node = psutil.Popen(
                words, env=self.environment, cwd=self.home, stdout=file, stderr=file
            )
        self.stack.callback(end, node)
        wait_for(lambda: "--block" in log.read_text() or node.poll() is not None)
        assert node.poll() is None, log.read_text()
        return node

    def add_worker(self):
        return self.start_node(
            LAUNCHER["worker_start_ray_commands"][-1], "--num-cpus=1", hidden=True
        )

    def project(self, name, **settings):
        """A user's folder: their env and teacher, demonstrations, and settings."""
        folder = self.private / name
        folder.mkdir()
        shutil.copy(ROOT / "tests/toy_envs.py", folder / "my_task.py")
        env = Env(small())
        write_episodes(folder / "demos.json", [play_episode(env, lambda _: 2, 0)], env.spaces)
        config_file(folder, **OWN | settings)
        return folder


def end(node):
    family = [node, *node.children(recursive=True)] if is_alive(node) else []
    for process in family:
        with suppress(psutil.NoSuchProcess):  # workers end by themselves once their raylet has
            process.kill()
    psutil.wait_procs(family, timeout=10)


@pytest.fixture(scope="module")
def storage():
    """A local S3-compatible server, and the environment that points at it."""
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    environment = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "AWS_ACCESS_KEY_ID": "test",
        "AWS_SECRET_ACCESS_KEY": "test",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in environment.items():
            patch.setenv(name, value)
        boto3.client("s3").create_bucket(Bucket="results")
        yield environment
    server.stop()


@pytest.fixture(scope="module")
def cluster(storage, tmp_path_factory):
    if not can_unshare():
        pytest.skip("hiding the run folder from worker nodes needs Linux mount namespaces")
    with ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        # As on a launched cluster. This file also keeps Ray from querying cloud metadata.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "PYTHONPATH"))
        } | {
            "HOME": str(home),
            "PYTHONUNBUFFERED": "1",
            "RAY_AUTH_MODE": LAUNCHER["auth_mode"],
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        }
        port, dashboard = free_port(), free_port()
        made = Cluster(
            f"127.0.0.1:{port}",
            f"http://127.0.0.1:{dashboard}",
            environment,
            home,
            tmp_path_factory.mktemp("private"),
            stack,
        )
        made.start_node(
            LAUNCHER["head_start_ray_commands"][-1],
            f"--num-cpus={LAUNCHER['available_node_types']['head']['resources']['CPU']}",
            f"--port={port}",
            f"--dashboard-port={dashboard}",
            f"--ray-client-server-port={free_port()}",
            f"--temp-dir={home / 'ray'}",
        )
        made.add_worker()
        yield made


def test_a_submitted_job_s_results_outlive_the_head(cluster, tmp_path):
    folder, uri = cluster.project("job", num_env_runners=1), "s3://results/job"
    job = [*COMMAND, "train", "--config", "settings.yaml", "--out", "mine", "--storage", uri]
    submit = [
        *RAY,
        "job",
        "submit",
        "--address",
        cluster.dashboard,
        "--working-dir",
        ".",
        "--",
        *job,
    ]
    result = subprocess.run(
        submit, cwd=folder, env=cluster.environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    on_head = cluster.home / "rlhf-ray/mine"
    assert rlhf_ray.Run.open(on_head).summary["finished"]
    answers = Store(on_head / "feedback.sqlite").answers()
    shutil.rmtree(on_head)

    result = cli("resume", uri, "--steps", 2_000, "--num-env-runners", 0, cwd=folder)
    assert result.returncode == 0, result.stderr
    (fetched,) = (folder / "runs").iterdir()
    assert len(answers) == 2
    assert Store(fetched / "feedback.sqlite").answers() == answers
    shutil.rmtree(fetched)
    rlhf_ray.write_report([uri], tmp_path / "report.html")
    assert re.search(r",2000,", (tmp_path / "report.csv").read_text())


def test_a_search_on_several_nodes_shares_its_storage(cluster):
    folder = cluster.project("search")
    settings = yaml.safe_load((folder / "settings.yaml").read_text())
    settings = {name: value for name, value in settings.items() if name not in ("seed", "n_step")}
    spec = {
        "settings": settings,
        "search": {"n_step": {"grid": [1, 3]}},
        "objective": "area",
        "seeds": 1,
        "confirm_seeds": 0,
    }
    (folder / "search.yaml").write_text(yaml.safe_dump(spec))
    command = ["tune", "search.yaml", "--address", cluster.address]
    assert "--storage" in cli(*command, cwd=folder, env=cluster.environment).stderr
    result = cli(*command, "--storage", "s3://results/search", cwd=folder, env=cluster.environment)
    assert result.returncode == 0, result.stderr
    shutil.rmtree(folder / "runs")
    rlhf_ray.write_report(["s3://results/search"], folder / "report.html")
    assert (folder / "report.csv").read_text().count("n_step=") == 2


def test_nodes_share_no_disk_and_one_may_be_lost(cluster):
    doomed = cluster.add_worker()
    folder = cluster.project(
        "joined",
        num_env_runners=2,
        steps=8_000,
        env_kwargs={"sleep": 5e-4},
        teacher="human",
        wait_timeout=0.1,
        runner_timeout=30,
    )
    run, log = rlhf_ray.Run(folder / "run"), folder / "log"
    with log.open("w") as file:
        command = [
            *COMMAND,
            "train",
            "--config",
            "settings.yaml",
            "--out",
            "run",
            "--address",
            cluster.address,
        ]
        driver = psutil.Popen(
            command, cwd=folder, env=cluster.environment, stdout=file, stderr=file
        )
    cluster.stack.callback(end, driver)
    wait_for(lambda: len(run.history()) > 6 or driver.poll() is not None)
    end(doomed)
    assert driver.wait(240) == 0, log.read_text()
    assert re.search(r"Runner \d was (lost|silent)", log.read_text())
    assert run.summary["env_steps"] == 8_000
    assert run.summary["score"] > 8
    store = Store(run.feedback_path)
    assert all(store.video(key, position) for key in store.keys() for position in range(5))
    assert len(store.keys()) == 2
