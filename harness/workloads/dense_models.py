"""The models that give a score for each pixel or token."""

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from .models import resnet18


class Segmenter(nn.Module):
    """A fully convolutional network, whose scores are enlarged to the size of its uint8 colour images."""

    def __init__(self, model: str, num_classes: int) -> None:
        super().__init__()
        if model == "small":
            halving = [
                nn.Conv2d(inputs, outputs, 3, 2, 1) for inputs, outputs in ((3, 16), (16, 32), (32, 64))
            ]
            layers = [*halving, nn.Conv2d(64, 64, 3, 1, 1)]
            self.body = nn.Sequential(*(one for layer in layers for one in (layer, nn.ReLU(inplace=True))))
        else:
            self.body = nn.Sequential(*list(resnet18(2).body.children())[:-2])
        self.head = nn.Conv2d(64 if model == "small" else 512, num_classes, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")

    def forward(self, images: Tensor) -> Tensor:
        coarse = self.head(self.body(images.float().div_(127.5).sub_(1)))
        logits: Tensor = interpolate(coarse, images.shape[2:], mode="bilinear")
        return logits


class LanguageModel(nn.Module):
    """A causal transformer. Its embedding is also its output layer, so untrained it predicts its input."""

    def __init__(self, model: str, vocabulary: int, length: int) -> None:
        super().__init__()
        width, depth = (128, 2) if model == "small" else (768, 12)
        self.embedding = nn.Embedding(vocabulary, width)
        self.positions = nn.Parameter(0.1 * torch.randn(length, width))
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(width, width // 64, 4 * width, 0.0, batch_first=True, norm_first=True)
            for _ in range(depth)
        )
        self.norm = nn.LayerNorm(width)
        nn.init.constant_(self.norm.weight, 12 / width)  # A token's own logit is then about 12.
        self.mask: Tensor
        self.register_buffer("mask", nn.Transformer.generate_square_subsequent_mask(length))

    def forward(self, tokens: Tensor) -> Tensor:
        hidden = self.embedding(tokens) + self.positions
        for layer in self.layers:
            hidden = layer(hidden, self.mask, is_causal=True)
        return nn.functional.linear(self.norm(hidden), self.embedding.weight)
