"""The Q-network."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rlhf_ray.config.training import NetworkSettings
from rlhf_ray.dqn.accelerate.linear import linear
from rlhf_ray.dqn.vision import Cameras, NatureCNN
from rlhf_ray.envs.spaces import Camera, Spaces

Weights = dict[str, np.ndarray]

_HEAVY_MULTIPLICATIONS = 5e7
FORBIDDEN = -1e9  # the value of a choice that can't be made; finite, so that 0 times it is 0


@dataclass(frozen=True)
class Architecture:
    """All that is needed to rebuild a network around its weights."""

    input_shape: tuple[int, ...]
    head_sizes: tuple[int, ...]
    hidden_sizes: tuple[int, ...]
    activation: str
    layer_norm: bool
    dueling: bool
    cameras: tuple[Camera, ...] = ()

    @classmethod
    def of(cls, settings: NetworkSettings, spaces: Spaces) -> Self:
        layers = settings.hidden_sizes, settings.activation, settings.layer_norm, settings.dueling
        return cls(spaces.shape, spaces.actions.head_sizes, *layers, spaces.cameras)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        if "action_count" in values:  # the first release had one head
            values["head_sizes"] = (values.pop("action_count"),)
        cameras = tuple(Camera(start, tuple(shape)) for start, shape in values.pop("cameras", ()))
        return cls(**values, cameras=cameras)


class QNetwork(nn.Module):
    """Observations to a value for each choice of each head (Seyde et al. 2023).

    An action's value is the mean of its choices', so the best is each head's own best.
    """

    center: Tensor
    spread: Tensor
    padding: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        shape = architecture.input_shape
        self.cnn = NatureCNN(shape) if len(shape) == 3 else None
        self.cameras = Cameras(architecture.cameras, shape[0]) if architecture.cameras else None
        numbers = 0 if self.cnn else len(self.cameras.others) if self.cameras else shape[0]
        width = numbers + sum(each.width for each in (self.cnn, self.cameras) if each)
        self.register_buffer("center", torch.zeros(numbers))
        self.register_buffer("spread", torch.ones(numbers))
        sizes = architecture.head_sizes
        self._shape, self._is_padded = (len(sizes), max(sizes)), len(set(sizes)) > 1
        is_padding = torch.arange(max(sizes)) >= torch.tensor(sizes)[:, None]
        self.register_buffer("padding", is_padding * FORBIDDEN, persistent=False)
        self.hidden, self.norms = nn.ModuleList(), nn.ModuleList()
        # Plain references: at this size, going through nn.Module costs as much as the arithmetic.
        self._layers: list[tuple[Tensor, Tensor, tuple[Tensor, Tensor] | None]] = []
        for size in architecture.hidden_sizes:
            layer, affine = nn.Linear(width, size), None
            self.hidden.append(layer)
            if architecture.layer_norm:
                self.norms.append(norm := nn.LayerNorm(size))
                affine = (norm.weight, norm.bias)
            self._layers.append((layer.weight, layer.bias, affine))
            width = size
        self.head = nn.Linear(width, math.prod(self._shape) + architecture.dueling)
        with torch.no_grad():
            self.head.weight.mul_(0.1)  # early targets are then mostly reward, not noise
        self._head = (self.head.weight, self.head.bias)
        self._activation = {"relu": torch.relu_, "silu": F.silu}[architecture.activation]

    def forward(self, observations: Tensor) -> Tensor:
        """Rows x heads x choices."""
        outputs = self._outputs(observations)
        if self.architecture.dueling:
            value, advantages = outputs.split([1, math.prod(self._shape)], dim=1)
            advantages = advantages.unflatten(1, self._shape)
            q = advantages + (value[..., None] - advantages.mean(dim=2, keepdim=True))
        else:
            q = outputs.unflatten(1, self._shape)
        return q + self.padding if self._is_padded else q

    def _inputs(self, observations: Tensor) -> Tensor:
        if self.cnn:
            return self.cnn(observations)
        if not self.cameras:
            return (observations - self.center) / self.spread
        numbers = (observations.index_select(1, self.cameras.others) - self.center) / self.spread
        return torch.cat([numbers, self.cameras(observations)], dim=1)

    def _outputs(self, observations: Tensor) -> Tensor:
        x = self._inputs(observations)
        for weight, bias, affine in self._layers:
            x = linear(x, weight, bias)
            if affine:
                x = torch.layer_norm(x, bias.shape, *affine)
            x = self._activation(x)
        return F.linear(x, *self._head)

    @property
    def first_weight(self) -> Tensor:
        """Its first columns take the observed numbers."""
        return (self._layers[0] if self._layers else self._head)[0]

    def is_heavy(self, batch_size: int) -> bool:
        """Whether a pass spends its time on arithmetic, and not on the calls that start it."""
        multiplications = batch_size * sum(each.numel() for each in self.parameters())
        return bool(self.cnn or self.cameras) or multiplications > _HEAVY_MULTIPLICATIONS

    def greedy(self, observations: np.ndarray, masks: np.ndarray | None = None) -> list[list[int]]:
        """Each head's best choice that is allowed, for a batch of observations, on the CPU."""
        with torch.inference_mode():
            outputs = self._outputs(torch.from_numpy(observations)).numpy()
        # A state's value adds the same to every choice.
        values = outputs[:, int(self.architecture.dueling) :].reshape(-1, *self._shape)
        if masks is not None:
            values = np.where(masks, values, -np.inf)
        elif self._is_padded:
            values = values + self.padding.numpy()
        return values.argmax(axis=2).tolist()


def masked(q: Tensor, masks: Tensor | None) -> Tensor:
    return q if masks is None else torch.where(masks, q, FORBIDDEN)


def get_weights(network: nn.Module) -> Weights:
    return {
        name: value.to("cpu", copy=True).numpy() for name, value in network.state_dict().items()
    }


def set_weights(network: nn.Module, weights: Weights) -> None:
    # Copied first, as arrays that come through Ray are read-only.
    network.load_state_dict({name: torch.tensor(value) for name, value in weights.items()})


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Networks built inside start from that seed, and the caller's random state is left alone."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield


@contextmanager
def repeatable_convolutions() -> Iterator[None]:
    """cuDNN's fastest backward passes add up in no fixed order."""
    with torch.backends.cudnn.flags(enabled=True, deterministic=True):
        yield


def flatten_parameters(network: nn.Module) -> Tensor:
    """Turn the parameters into views of one vector, so that one operation updates them all."""
    flat = nn.utils.parameters_to_vector(network.parameters()).detach()
    nn.utils.vector_to_parameters(flat, network.parameters())
    return flat


def flat_gradient(loss: Tensor, parameters: Sequence[Tensor]) -> Tensor:
    return torch.cat([part.reshape(-1) for part in torch.autograd.grad(loss, parameters)])
