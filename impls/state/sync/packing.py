"""Packs tensors of any dtypes into one message of bytes, which keeps every value exact."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

import torch
from torch import Tensor

from ..declaration import DTYPES
from ..storage import MAX_DIMENSIONS

WORD = 8
"""Each tensor starts at a multiple of this many bytes, so that it can be viewed where it lands."""


class TensorHeader(NamedTuple):
    """Says what a rank must know to read another's tensor."""

    dtype: torch.dtype
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        return prod(self.shape) * self.dtype.itemsize


def describe(tensors: Sequence[Tensor]) -> Tensor:
    """Encode the tensors' headers as a tensor whose shape depends only on their number."""
    headers = [
        [DTYPES.index(one.dtype), one.ndim, *one.shape, *[0] * (MAX_DIMENSIONS - one.ndim)] for one in tensors
    ]
    return torch.tensor(headers, device="cpu")


def read_headers(described: Tensor) -> list[list[TensorHeader]]:
    """Decode each rank's headers from the gathered results of `describe`."""
    return [
        [TensorHeader(DTYPES[dtype], tuple(shape[:ndim])) for dtype, ndim, *shape in rank]
        for rank in described.tolist()
    ]


def message_size(headers: Sequence[TensorHeader]) -> int:
    return sum(_aligned(header.nbytes) for header in headers)


def pack(tensors: Sequence[Tensor], device: torch.device, size: int = 0) -> Tensor:
    """Return one message on `device`, padded to at least `size` bytes."""
    pieces = []
    for tensor in tensors:
        piece = tensor.to(device).reshape(-1).view(torch.uint8)
        pieces.append(piece)
        if gap := -len(piece) % WORD:
            pieces.append(piece.new_zeros(gap))
        size -= len(piece) + gap
    if size > 0:
        pieces.append(pieces[0].new_zeros(size))
    return torch.cat(pieces)


def unpack(messages: Tensor, headers: Sequence[TensorHeader | Tensor]) -> list[Tensor]:
    """Return views of the tensors in a message. Stacked messages give stacked tensors."""
    tensors, start = [], 0
    for header in headers:
        shape = (*messages.shape[:-1], *header.shape)
        piece = messages.narrow(-1, start, header.nbytes)
        # The strides of an empty tensor are arbitrary, and may forbid a view as another dtype.
        typed = piece.view(header.dtype) if piece.numel() else piece.new_empty(0, dtype=header.dtype)
        tensors.append(typed.view(shape))
        start += _aligned(header.nbytes)
    return tensors


def _aligned(nbytes: int) -> int:
    return nbytes + -nbytes % WORD
