"""The classifiers that the loop workloads run. They take 32×32 colour images of type uint8."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn

IMAGE_SHAPE = (3, 32, 32)


class Classifier(nn.Module):
    def __init__(self, body: nn.Module, features: int, num_classes: int) -> None:
        super().__init__()
        self.body = body
        self.head = nn.Linear(features, num_classes)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.body(images.float().div_(127.5).sub_(1)))
        return logits


class Residual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.main = nn.Sequential(
            _convolution(inputs, outputs, 3, stride),
            nn.ReLU(inplace=True),
            _convolution(outputs, outputs, 3, 1),
        )
        self.shortcut = nn.Identity() if inputs == outputs else _convolution(inputs, outputs, 1, stride)

    def forward(self, features: Tensor) -> Tensor:
        return torch.relu_(self.main(features) + self.shortcut(features))


def _convolution(inputs: int, outputs: int, size: int, stride: int) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def resnet18(num_classes: int) -> Classifier:
    """Build a ResNet-18 with the usual stem for small images: one 3×3 convolution, and no pooling."""
    layers = [_convolution(3, 64, 3, 1), nn.ReLU(inplace=True)]
    for inputs, outputs, stride in ((64, 64, 1), (64, 128, 2), (128, 256, 2), (256, 512, 2)):
        layers += [Residual(inputs, outputs, stride), Residual(outputs, outputs, 1)]
    return Classifier(nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten()), 512, num_classes)


def small(num_classes: int) -> Classifier:
    body = nn.Sequential(nn.Conv2d(3, 8, 4, stride=4), nn.ReLU(inplace=True), nn.Flatten())
    return Classifier(body, 8 * 8 * 8, num_classes)


MODELS = {"resnet18": resnet18, "small": small}


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's global generator, from which layers draw their weights, and restore it afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        yield
