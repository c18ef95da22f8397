"""A node provider for Ray's autoscaler, whose machines are namespaces on this one."""

import json
import os
import subprocess
from pathlib import Path

from ray.autoscaler import tags as ray_tags
from ray.autoscaler.node_provider import NodeProvider


def on_a_stand_in(start_command):
    """From a login shell's usual descriptor limit. Nodes share one address, and little memory."""
    return (
        f"ulimit -Sn 1024; {start_command} --dashboard-agent-listen-port=0 "
        "--min-worker-port=0 --max-worker-port=0 --object-store-memory=100000000 --block"
    )


def node_environment(node_id, node_type, resources):
    """What the launcher exports before a node's start commands."""
    return {
        "RAY_enable_autoscaler_v2": "1",
        "RAY_CLOUD_INSTANCE_ID": node_id,
        "RAY_NODE_TYPE_NAME": node_type,
        "RAY_OVERRIDE_RESOURCES": json.dumps(resources),
        "RAY_HEAD_IP": "127.0.0.1",
    }


class StandInProvider(NodeProvider):
    """A machine is a file in `machines`. It boots when the test lets it, and ends with its file."""

    def __init__(self, provider_config, cluster_name):
        super().__init__(provider_config, cluster_name)
        self._machines = Path(provider_config["machines"])
        self._processes = {}
        self._tags = {
            "head": {
                ray_tags.TAG_RAY_NODE_KIND: ray_tags.NODE_KIND_HEAD,
                ray_tags.TAG_RAY_USER_NODE_TYPE: "head",
            }
        }

    def create_node_with_resources_and_labels(self, node_config, tags, count, resources, labels):
        config, node_type = self.provider_config, tags[ray_tags.TAG_RAY_USER_NODE_TYPE]
        for _ in range(count):
            node_id = f"{node_type}-{len(self._tags)}"
            machine = self._machines / node_id
            machine.touch()
            script = [
                *(f"mkdir -p {path} && mount -t tmpfs none {path}" for path in config["hidden"]),
                f"(until [ -e {config['may_boot']} ]; do sleep 0.1; done",
                f"{on_a_stand_in(config['start'])}) &",
                f"while [ -e {machine} ]; do sleep 0.1; done",
            ]
            self._processes[node_id] = subprocess.Popen(
                ["unshare", "-pf", "--mount-proc", "bash", "-ec", "\n".join(script)],
                env=os.environ | node_environment(node_id, node_type, resources),
            )
            self._tags[node_id] = dict(tags)

    def terminate_node(self, node_id):
        (self._machines / node_id).unlink(missing_ok=True)

    def non_terminated_nodes(self, tag_filters):
        return [node_id for node_id in list(self._tags) if self.is_running(node_id)]

    def is_running(self, node_id):
        return node_id == "head" or self._processes[node_id].poll() is None

    def node_tags(self, node_id):
        return self._tags[node_id]
