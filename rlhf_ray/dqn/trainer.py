"""DQN updates, in blocks whose targets are computed together."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rlhf_ray.config.training import LearningSettings
from rlhf_ray.data.replay import Replay
from rlhf_ray.data.table import Batch, StepTable
from rlhf_ray.dqn import losses
from rlhf_ray.dqn.accelerate.cpu_trace import Traced
from rlhf_ray.dqn.accelerate.cuda_graph import Graphed
from rlhf_ray.dqn.network import QNetwork, flat_gradient, flatten_parameters, masked
from rlhf_ray.dqn.optimizers import Adam, Optimizer, RMSprop
from rlhf_ray.errors import UserError

_MAX_BLOCK_UPDATES = 16
_MAX_BLOCK_ROWS = 4_096
_MANY_INPUTS = 32  # with fewer, `input_decay` mostly removes those of slight but real use
_LEAST_CUT = 0.05  # of `input_decay`
# What an update reads. Each is frozen, or holds tensors that are changed in place.
_TRACED = {"_settings", "_optimizer", "_penalty_weight", "reward_scale", "network", "target"}


@dataclass(frozen=True)
class _Block:
    """The shape of a run of updates between two looks at the target network."""

    updates: int
    offline_rows: int  # these come first in each batch
    penalised: bool


class Trainer:
    """Owns the networks and the optimiser. Nothing in an update waits for the GPU."""

    def __init__(
        self, settings: LearningSettings, network: QNetwork, replay: Replay, rank: int = 0
    ) -> None:
        self._settings, self._rank = settings, rank
        self.replay = replay
        self.network = network
        self.target, self.average = copy.deepcopy(network), copy.deepcopy(network)
        self._weights, self._target_weights, self._average_weights = (
            flatten_parameters(each) for each in self.networks
        )
        self._parameters = list(network.parameters())
        make = Adam if settings.optimizer == "adam" else RMSprop
        self._optimizer: Optimizer = make(self._weights, settings.learning_rate)
        self.updates, self._is_standardized = 0, settings.observation_scaling == "standardize"
        self.reward_scale = self._weights.new_ones(())
        self._penalty_weight = self._weights.new_zeros(())
        self._totals = self._weights.new_zeros(2)  # of the loss and of the targets
        self._loss_total, self._target_total = self._totals
        self._generator = torch.Generator(self._weights.device)
        self._blocks: dict[_Block, tuple[Tensor, Tensor, Callable[[], None]]] = {}
        self._tables: tuple[StepTable, ...] = ()
        # Neither a graph nor a trace can hold the call that averages several learners.
        is_alone = settings.num_learners <= 1
        self._use_graphs = is_alone and self._weights.is_cuda
        # A trace copies some results, which costs more than it saves once they are large.
        is_traced = is_alone and self._weights.is_cpu and not network.is_heavy(settings.batch_size)
        self._update_from = Traced(self._update) if is_traced else self._update
        # Once it has freed this much at once, glibc keeps such memory between blocks of updates.
        torch.empty(2**24, dtype=torch.uint8)

    def __setattr__(self, name: str, value: object) -> None:
        if name in _TRACED and name in vars(self):
            raise AttributeError(f"traced updates would go on with the old {name}")
        super().__setattr__(name, value)

    @property
    def networks(self) -> tuple[QNetwork, QNetwork, QNetwork]:
        return self.network, self.target, self.average

    def set_scaling(self, scaling: dict[str, np.ndarray]) -> None:
        self.reward_scale.fill_(float(scaling["reward_scale"]))
        for network in self.networks:
            network.center.copy_(torch.tensor(scaling["center"]))
            network.spread.copy_(torch.tensor(scaling["spread"]))

    def restart_averages(self) -> None:
        """After the online network's weights were set from outside."""
        for follower in (self.target, self.average):
            follower.load_state_dict(self.network.state_dict())

    def update(self, count: int, *, offline: bool, penalty_share: float) -> dict[str, float]:
        """Make `count` updates. `penalty_share` scales the imitation or CQL term."""
        settings = self._settings
        offline_rows = settings.batch_size if offline else self.replay.offline_rows_per_batch()
        weight = (
            0 if settings.offline_loss == "td" else settings.offline_loss_weight * penalty_share
        )
        self._penalty_weight.fill_(weight)
        self._totals.zero_()
        longest = min(_MAX_BLOCK_UPDATES, max(1, _MAX_BLOCK_ROWS // settings.batch_size))
        last = self.updates + count
        while self.updates < last:
            interval = settings.target_update_interval
            updates = min(longest, last - self.updates, interval - self.updates % interval)
            self._run(_Block(updates, offline_rows, weight > 0 and offline_rows > 0))
            self.updates += updates
            if settings.input_decay and len(self.network.center) > _MANY_INPUTS:
                self._shrink_inputs(settings.input_decay * settings.learning_rate * updates)
            if self.updates % interval == 0:
                self._target_weights.lerp_(self._weights, settings.tau)
            span = max(updates, min(self.updates // 4, settings.policy_average_updates))
            self._average_weights.lerp_(self._weights, updates / span)
        return self._checked_means(count)

    @torch.no_grad()
    def _shrink_inputs(self, amount: float) -> None:
        """A group lasso's step: an observed number that keeps no use loses all its weights."""
        weight = self.network.first_weight[:, : len(self.network.center)]
        is_flag = (self.network.spread == 1) & self._is_standardized
        sizes = weight.norm(dim=0)
        # The most used are spared, or all would be so small that each update is mostly noise.
        cuts = amount * (1 + _LEAST_CUT - sizes / sizes.max()).clamp_(max=1)
        # A flag that is seldom set has few updates in which to earn its weights back.
        weight.mul_(torch.where(is_flag, 1, (1 - cuts / sizes).clamp_(min=0)))

    def _checked_means(self, count: int) -> dict[str, float]:
        loss, target, size = torch.cat([self._totals / count, self._weights.norm()[None]]).tolist()
        if not math.isfinite(loss + target + size):
            raise UserError(
                f"The loss became NaN or infinite by update {self.updates:,}: "
                "lower learning_rate or reward_scale, or check the size of the env's numbers."
            )
        return {"loss": loss, "mean_target": target}

    def _run(self, block: _Block) -> None:
        tables = (self.replay.online, self.replay.offline)
        if self._tables != tables:  # a graph holds the addresses of the tables it was made with
            self._tables, self._blocks = tables, {}
            if self._use_graphs:
                self._graph_memory = torch.cuda.graph_pool_handle()
        if block not in self._blocks:
            offline_steps, online_steps = (
                self._weights.new_zeros(block.updates * rows, dtype=torch.int64)
                for rows in (block.offline_rows, self._settings.batch_size - block.offline_rows)
            )
            work: Callable[[], None] = partial(self._learn, block, offline_steps, online_steps)
            if self._use_graphs:
                work = Graphed(work, self._graph_memory)
            self._blocks[block] = offline_steps, online_steps, work
        offline_steps, online_steps, work = self._blocks[block]
        # Seeded by position, so that a checkpoint needs no generator state.
        self._generator.manual_seed(hash((self._settings.seed, self._rank, self.updates)) % 2**63)
        if len(offline_steps):
            self.replay.draw_offline(offline_steps, self._generator)
        if len(online_steps):
            self.replay.draw_online(online_steps, self._generator)
        work()

    def _learn(self, block: _Block, offline_steps: Tensor, online_steps: Tensor) -> None:
        batch = self._gather(block, offline_steps, online_steps)
        targets = self.targets(batch)
        size = self._settings.batch_size
        columns = [each.split(size) for each in (batch.observations, batch.actions, targets)]
        if block.penalised:
            columns.append((offline_steps < self.replay.demo_steps).split(block.offline_rows))
        for rows in zip(*columns, strict=True):
            self._update_from(*rows)
        self._target_total += targets.sum() / size

    def _update(
        self,
        observations: Tensor,
        actions: Tensor,
        targets: Tensor,
        demonstrated: Tensor | None = None,
    ) -> None:
        """The penalty applies to the first rows, as many as `demonstrated` has."""
        q = self.network(observations)
        loss = losses.td_loss(q, actions, targets)
        self._loss_total += loss.detach()
        if demonstrated is not None:
            rows = len(demonstrated)
            penalty = losses.offline_penalty(
                self._settings.offline_loss, q[:rows], actions[:rows], demonstrated
            )
            loss = loss + self._penalty_weight * (rows / len(q)) * penalty
        self._step(loss)

    def _gather(self, block: _Block, offline_steps: Tensor, online_steps: Tensor) -> Batch:
        settings, replay = self._settings, self.replay
        summing = settings.n_step, settings.gamma, settings.env_reward_weight
        drawn = (replay.offline, offline_steps), (replay.online, online_steps)
        parts = [table.batch(table.choice_rows(n), *summing) for table, n in drawn if len(n)]
        if len(parts) == 1:
            return parts[0]
        by_update = (
            [column.unflatten(0, (block.updates, -1)) for column in part if column is not None]
            for part in parts
        )
        return Batch(*(torch.cat(pair, 1).flatten(0, 1) for pair in zip(*by_update, strict=True)))

    @torch.no_grad()
    def targets(self, batch: Batch) -> Tensor:
        target_q = self.target(batch.next_observations)
        picking_q = self.network(batch.next_observations) if self._settings.double else target_q
        returns = batch.returns * self.reward_scale
        targets = losses.td_targets(
            returns, batch.discounts, target_q, masked(picking_q, batch.next_masks)
        )
        if self._settings.action_gap:
            gaps = losses.action_gaps(
                masked(self.target(batch.observations), batch.masks), batch.actions
            )
            targets -= self._settings.action_gap * gaps
        return targets

    def _step(self, loss: Tensor) -> None:
        gradient = flat_gradient(loss, self._parameters)
        if self._settings.num_learners > 1:
            torch.distributed.all_reduce(gradient)
            gradient /= self._settings.num_learners
        self._optimizer.step(gradient)

    def _state(self) -> dict[str, Tensor]:
        states = [*(each.state_dict() for each in self.networks), self._optimizer.state]
        groups = dict(zip(("network", "target", "average", "optimizer"), states, strict=True))
        named = {f"{g}.{name}": t for g, group in groups.items() for name, t in group.items()}
        return named | {"reward_scale": self.reward_scale}

    def get_state(self) -> dict[str, np.ndarray]:
        arrays = {name: t.to("cpu", copy=True).numpy() for name, t in self._state().items()}
        return arrays | {"updates": np.array(self.updates)}

    def set_state(self, state: dict[str, np.ndarray]) -> None:
        for name, tensor in self._state().items():
            if name not in state or state[name].shape != tensor.shape:
                raise UserError(
                    "The checkpoint doesn't fit the network: undo edits to config.yaml or the env."
                )
            tensor.copy_(torch.tensor(state[name]))
        self.updates = int(state["updates"])
