"""What fits on the cluster's nodes, counting those that its autoscaler may add."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml

HEAD = "node:__internal_head__"  # a resource that only the head has
PARTS_OF_A_GPU = 10_000  # Ray counts resources in these
_DEFAULT_MAX_WORKERS = 2  # the launcher's


@dataclass(frozen=True)
class Node:
    cpus: int
    gpus: int = 0

    @classmethod
    def of(cls, resources: Mapping[str, float]) -> Node:
        return cls(int(resources.get("CPU", 0)), int(resources.get("GPU", 0)))


@dataclass(frozen=True)
class Demand:
    """Processes that must all be placed at once, each on any node."""

    cpus: int  # one for each process that needs one
    gpu_users: int = 0
    gpu_share: float = 1.0  # of one card, for each user
    gpu_users_have_cpus: bool = False  # if so, they are among `cpus`

    def gpu_users_on(self, node: Node) -> int:
        """A share can't span two cards."""
        users = node.gpus * (PARTS_OF_A_GPU // max(1, round(self.gpu_share * PARTS_OF_A_GPU)))
        return min(users, node.cpus) if self.gpu_users_have_cpus else users

    @property
    def gpus(self) -> float:
        return self.gpu_users * self.gpu_share

    def __str__(self) -> str:
        amounts = ((self.cpus, "CPU"), (self.gpus, "GPU"))
        return " and ".join(counted(amount, name) for amount, name in amounts if amount)


@dataclass(frozen=True)
class Capacity:
    nodes: Sequence[Node]  # those that are there for good
    node_types: Sequence[tuple[Node, int]] = ()  # the autoscaler's, each with its max_workers
    max_workers: int = 0  # of all types together

    @classmethod
    def now(cls) -> Capacity:
        """The nodes that are up."""
        return cls([Node.of(resources) for resources in _resources_of_live_nodes()])

    @classmethod
    def at_most(cls) -> Capacity:
        """All that the cluster may grow to."""
        return cls.of(_resources_of_live_nodes(), autoscaler_config() or {})

    @classmethod
    def of(cls, live: Sequence[Mapping[str, float]], config: Mapping[str, Any]) -> Capacity:
        """From the resources of each live node, and a config in the launcher's format."""
        overall, types = config.get("max_workers", _DEFAULT_MAX_WORKERS), []
        for name, node_type in config.get("available_node_types", {}).items():
            default = 0 if name == config.get("head_node_type") else overall
            if most := min(overall, node_type.get("max_workers", default)):
                types.append((Node.of(node_type.get("resources", {})), most))
        # Workers that the autoscaler has started count toward its limits, not on top of them.
        shapes = {node for node, _ in types}
        lasting = [Node.of(each) for each in live if HEAD in each or Node.of(each) not in shapes]
        return cls(lasting, types, overall)

    @property
    def cpus(self) -> int:
        return self._most([(lambda node: node.cpus, 1)])

    @property
    def gpus(self) -> int:
        return self._most([(lambda node: node.gpus, 1)])

    @property
    def can_have_several_nodes(self) -> bool:
        return self._most([(lambda _: 1, 1)]) > 1

    def copies(self, demand: Demand) -> int:
        """How many such demands fit at once. It must ask for something."""
        return self._most(
            [(lambda node: node.cpus, demand.cpus), (demand.gpu_users_on, demand.gpu_users)]
        )

    def fits(self, demand: Demand) -> bool:
        return not (demand.cpus or demand.gpu_users) or self.copies(demand) > 0

    def __str__(self) -> str:
        cpus, gpus = counted(self.cpus, "CPU"), counted(self.gpus, "GPU")
        if not self.node_types:
            return f"the cluster has {cpus}" + (f" and {gpus}" if self.gpus else "")
        workers = counted(min(self.max_workers, sum(n for _, n in self.node_types)), "worker")
        return f"the cluster grows to at most {cpus} and at most {gpus}, on {workers} in all"

    def _most(self, needs: Sequence[tuple[Callable[[Node], int], int]]) -> int:
        """How many times over the best mix of nodes meets every need.

        A need is what one node supplies of something, and how much of that is wanted.
        """
        needs = [(supply, amount) for supply, amount in needs if amount]
        there = [sum(map(supply, self.nodes)) for supply, _ in needs]
        if not self.node_types:
            return min(each // amount for each, (_, amount) in zip(there, needs, strict=True))
        from scipy.optimize import milp

        # The unknowns are how many nodes of each type there are, and then the answer.
        nodes, limits = zip(*self.node_types, strict=True)
        shortfalls = [[*(-supply(node) for node in nodes), amount] for supply, amount in needs]
        workers = [*(1 for _ in nodes), 0]
        best = milp(
            [*(0 for _ in nodes), -1],
            integrality=1,
            bounds=(0, [*limits, float("inf")]),
            constraints=([*shortfalls, workers], -float("inf"), [*there, self.max_workers]),
            options={"mip_rel_gap": 0},
        )
        return round(best.x[-1])


def can_ever_place(demand: Demand) -> bool:
    # The autoscaler comes second, as from a worker node its config takes a task on the head.
    return Capacity.now().fits(demand) or Capacity.at_most().fits(demand)


def counted(amount: float, name: str) -> str:
    return f"{amount:g} {name}{'s' * (amount != 1)}"


def _resources_of_live_nodes() -> list[Mapping[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def autoscaler_config() -> dict[str, Any] | None:
    """The file that the head's autoscaler follows, if any. Nothing in Ray's API reports it."""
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
