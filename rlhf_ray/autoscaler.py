"""The config of the cluster's autoscaler, which nothing in Ray's API reports."""

from pathlib import Path
from typing import Any

import psutil
import yaml

HEAD = "node:__internal_head__"  # a resource that only the head has


def autoscaler_config() -> dict[str, Any] | None:
    """The file that the head's autoscaler follows. None if this Ray can't grow."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    context = ray.get_runtime_context()
    head = next(n["NodeID"] for n in ray.nodes() if n["Alive"] and HEAD in n["Resources"])
    if head == context.get_node_id():
        return _read_on_head(context.get_session_name())
    on_head = NodeAffinitySchedulingStrategy(head, soft=False)
    read = ray.remote(num_cpus=0, scheduling_strategy=on_head)(_read_on_head)
    return ray.get(read.remote(context.get_session_name()))


def _read_on_head(session: str) -> dict[str, Any] | None:
    # The process, not the launcher's usual file: that may be another Ray's on the same machine.
    for process in psutil.process_iter(["cmdline"]):
        options = dict(word.split("=", 1) for word in process.info["cmdline"] or () if "=" in word)
        if "--autoscaling-config" in options and session in options.get("--logs-dir", ""):
            file = Path(process.cwd(), Path(options["--autoscaling-config"]).expanduser())
            return yaml.safe_load(file.read_text())
    return None
