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
from rlhf_ray.envs.spaces import Spaces

Weights = dict[str, np.ndarray]

_HEAVY_MULTIPLICATIONS = 5e7
_CACHED_IMAGES = 32  # a CPU takes twice as long over each in batches that outgrow its cache


@dataclass(frozen=True)
class Architecture:
    """All that is needed to rebuild a network around its weights."""

    input_shape: tuple[int, ...]
    action_count: int
    hidden_sizes: tuple[int, ...]
    activation: str
    layer_norm: bool
    dueling: bool

    @classmethod
    def of(cls, settings: NetworkSettings, spaces: Spaces) -> Self:
        layers = settings.hidden_sizes, settings.activation, settings.layer_norm, settings.dueling
        return cls(spaces.shape, spaces.action_count, *layers)

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, data: dict[str, Any]) -> Self:
        values: Any = {k: tuple(v) if isinstance(v, list) else v for k, v in data.items()}
        return cls(**values)


class NatureCNN(nn.Sequential):
    """The convolutions of Mnih et al. (2015), from uint8 images to a flat vector."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__(
            *(nn.Conv2d(shape[0], 32, 8, stride=4), nn.ReLU()),
            *(nn.Conv2d(32, 64, 4, stride=2), nn.ReLU()),
            *(nn.Conv2d(64, 64, 3), nn.ReLU()),
            nn.Flatten(),
        )
        with torch.no_grad():
            self.width: int = self(torch.zeros(1, *shape)).shape[1]

    def forward(self, images: Tensor) -> Tensor:
        convolve = super().forward
        if not images.is_cpu or torch.compiler.is_compiling():
            return convolve(images / 255)
        if torch.is_grad_enabled():  # oneDNN's backward pass is a quarter faster in this layout
            return convolve(images.contiguous(memory_format=torch.channels_last) / 255)
        return torch.cat([convolve(part / 255) for part in images.split(_CACHED_IMAGES)])


class QNetwork(nn.Module):
    """Observations to one value per action."""

    center: Tensor
    spread: Tensor

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.architecture = architecture
        shape = architecture.input_shape
        self.cnn = NatureCNN(shape) if len(shape) == 3 else None
        width = self.cnn.width if self.cnn else math.prod(shape)
        self.register_buffer("center", torch.zeros(0 if self.cnn else width))
        self.register_buffer("spread", torch.ones(0 if self.cnn else width))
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
        self.head = nn.Linear(width, architecture.action_count + architecture.dueling)
        with torch.no_grad():
            self.head.weight.mul_(0.1)  # early targets are then mostly reward, not noise
        self._head = (self.head.weight, self.head.bias)
        self._activation = {"relu": torch.relu_, "silu": F.silu}[architecture.activation]

    def forward(self, observations: Tensor) -> Tensor:
        outputs = self._outputs(observations)
        if not self.architecture.dueling:
            return outputs
        value, advantages = outputs.split([1, self.architecture.action_count], dim=1)
        return advantages + (value - advantages.mean(dim=1, keepdim=True))

    def _outputs(self, observations: Tensor) -> Tensor:
        x = self.cnn(observations) if self.cnn else (observations - self.center) / self.spread
        for weight, bias, affine in self._layers:
            x = linear(x, weight, bias)
            if affine:
                x = torch.layer_norm(x, bias.shape, *affine)
            x = self._activation(x)
        return F.linear(x, *self._head)

    def is_heavy(self, batch_size: int) -> bool:
        """Whether a pass spends its time on arithmetic, and not on the calls that start it."""
        multiplications = batch_size * sum(each.numel() for each in self.parameters())
        return self.cnn is not None or multiplications > _HEAVY_MULTIPLICATIONS

    def greedy(self, observations: np.ndarray) -> list[int]:
        """The best action for each of a batch of observations, on the CPU."""
        with torch.inference_mode():
            outputs = self._outputs(torch.from_numpy(observations)).numpy()
        # A state's value adds the same to every action.
        return outputs[:, int(self.architecture.dueling) :].argmax(axis=1).tolist()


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
