"""From pictures to flat features."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from rlhf_ray.envs.spaces import Camera, columns_besides

_CACHED_IMAGES = 32  # a CPU takes twice as long over each in batches that outgrow its cache
_CAMERA_FEATURES = 256  # few enough not to drown the other numbers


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


class Cameras(nn.ModuleList):
    """A CNN for each picture within a flat observation."""

    others: Tensor  # the columns that are in no picture

    def __init__(self, cameras: Sequence[Camera], columns: int) -> None:
        super().__init__()
        self._cameras, self.width = cameras, _CAMERA_FEATURES * len(cameras)
        others = torch.from_numpy(columns_besides(cameras, columns))
        self.register_buffer("others", others, persistent=False)
        for camera in cameras:
            cnn = NatureCNN(camera.planes)
            self.append(nn.Sequential(cnn, nn.Linear(cnn.width, _CAMERA_FEATURES), nn.ReLU()))

    def forward(self, observations: Tensor) -> Tensor:
        features = []
        for camera, network in zip(self._cameras, self, strict=True):
            pixels = observations.narrow(1, camera.start, math.prod(camera.shape))
            features.append(network(as_planes(pixels.unflatten(1, camera.shape), camera)))
        return torch.cat(features, dim=1)


def as_planes(pictures: Tensor, camera: Camera) -> Tensor:
    """A batch of pictures as the env gives them, with their channels first."""
    moved = pictures.movedim(-1, -3) if camera.channels_last else pictures
    return moved.reshape(-1, *camera.planes)
