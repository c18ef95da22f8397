"""cluster.yaml's cluster, with Ray's own autoscaler, in namespaces that reach nothing outside."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import yaml

from tests.stand_in_nodes import node_environment, on_a_stand_in
from tests.support import ROOT, wait_for

LAUNCHER = yaml.safe_load((ROOT / "cluster.yaml").read_text())
BUCKET = "s3://results"

_UNSHARE = ["unshare", "-rnpf", "--mount-proc", "--kill-child"]
_NAMESPACES = ["--user", "--mount", "--net", "--pid", "--preserve-credentials"]
_LOOPBACK_UP = "ip link set lo up"
_S3_SERVER = """
import boto3, signal
from moto.server import ThreadedMotoServer
ThreadedMotoServer("127.0.0.1", 9000, verbose=False).start()
boto3.client("s3").create_bucket(Bucket="results")
print("Serving", flush=True)
signal.pause()
"""


def has_namespaces():
    return all(map(shutil.which, ("unshare", "nsenter", "ip"))) and not (
        subprocess.run([*_UNSHARE, *_LOOPBACK_UP.split()], capture_output=True).returncode
    )


@dataclass
class Command:
    process: psutil.Popen  # nsenter, whose child is the command
    log: Path

    @property
    def output(self):
        return self.log.read_text()

    def wait_until(self, condition):
        with suppress(AssertionError):
            wait_for(lambda: condition() or self.process.poll() is not None)
        assert condition(), self.output

    def wait_to_say(self, words):
        self.wait_until(lambda: words in self.output)

    def send_signal(self, number):
        self.process.children()[0].send_signal(number)

    def ends_with(self, status):
        """Its output."""
        self.wait_until(lambda: self.process.poll() is not None)
        assert self.process.returncode == status, self.output
        return self.output


class Cloud:
    def __init__(self, home, first_process):
        self.home, self._first_process = home, first_process
        self.private = home / "private"  # workers see an empty folder here
        self._machines, self._may_boot = home / "machines", home / "may-boot"
        self._commands = []
        self.private.mkdir()
        self._machines.mkdir()
        self._environment = {
            k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "AWS_", "PYTHONPATH"))
        } | {
            "HOME": str(home),
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONUNBUFFERED": "1",
            "RAY_TMPDIR": str(home),
            "RAY_AUTH_MODE": LAUNCHER["auth_mode"],
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "AWS_ENDPOINT_URL": "http://127.0.0.1:9000",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def start(self, *words, cwd=None, environment=None):
        """A command on the head."""
        enter = ["nsenter", "-t", self._first_process.pid, *_NAMESPACES]
        log = self.home / f"{secrets.token_hex(4)}.log"
        with log.open("w") as file:
            process = psutil.Popen(
                list(map(str, [*enter, f"--wd={cwd or self.home}", *words])),
                env=self._environment | (environment or {}),
                stdout=file,
                stderr=file,
            )
        self._commands.append(Command(process, log))
        return self._commands[-1]

    def end_commands(self):
        """Those that a failed test left running."""
        while self._commands:
            if (command := self._commands.pop()).process.poll() is None:
                command.send_signal(signal.SIGKILL)

    def launch(self):
        """As `ray up` would, but nodes boot in seconds and idle for less."""
        provider = {
            "type": "external",
            "module": "stand_in_nodes.StandInProvider",
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
            "machines": str(self._machines),
            "may_boot": str(self._may_boot),
            "start": LAUNCHER["worker_start_ray_commands"][-1],
            # The second is where Ray keeps its copies of a job's files.
            "hidden": [str(self.private), f"{self.home}/ray/session_latest/runtime_resources"],
        }
        config = LAUNCHER | {
            "provider": provider,
            "file_mounts": {},
            "cluster_synced_files": [],  # `ray up` fills this in
            "idle_timeout_minutes": 0.05,
        }
        # This file also keeps Ray from querying cloud metadata.
        (self.home / "ray_bootstrap_config.yaml").write_text(yaml.safe_dump(config))
        shutil.copy(ROOT / "tests/stand_in_nodes.py", self.home)
        resources = LAUNCHER["available_node_types"]["head"]["resources"]
        storage = self.start(sys.executable, "-c", _S3_SERVER)
        head = self.start(
            "bash",
            "-c",
            on_a_stand_in(LAUNCHER["head_start_ray_commands"][-1]),
            environment=node_environment("head", "head", resources)
            | {
                "PYTHONPATH": str(self.home),
                "AUTOSCALER_UPDATE_INTERVAL_S": "1",
                "RAY_health_check_period_ms": "500",
                # Or each node would start a worker for each of the CPUs that it claims.
                "RAY_enable_worker_prestart": "0",
                "RAY_prestart_worker_first_driver": "0",
            },
        )
        storage.wait_to_say("Serving")
        head.wait_to_say("--block")
        self._commands.clear()  # these two last as long as the cloud

    def machines(self):
        """The type of each worker that has been asked for, booted or not."""
        return sorted(path.name.partition("-")[0] for path in self._machines.iterdir())

    def let_machines_boot(self):
        self._may_boot.touch()

    def hold_new_machines(self):
        self._may_boot.unlink(missing_ok=True)

    def lose_machines(self):
        for path in self._machines.iterdir():
            path.unlink(missing_ok=True)


@contextmanager
def stand_in_cloud():
    # Everything inside ends with this shell, which ends when its input closes.
    shell = [*_UNSHARE, "bash", "-c", f"{_LOOPBACK_UP} && echo up && read"]
    with (
        # A short path, as Ray's sockets go under it.
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,
        subprocess.Popen(shell, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as outer,
    ):
        assert outer.stdout.readline() == b"up\n"
        cloud = Cloud(Path(home), psutil.Process(outer.pid).children()[0])
        cloud.launch()
        yield cloud
