"""Looks keys up in a copy of a table, with operations that torch.export and ONNX have."""

import math
from dataclasses import dataclass

import torch

from .._library import lib
from .._tables import SparseTable

_GOLDEN_RATIO = 0x9E3779B97F4A7C15
_UNIFORM, _NORMAL = lib.CORF_UNIFORM, lib.CORF_NORMAL  # a tracer cannot look into `lib`


def _signed(bits: int) -> int:
    return (bits + 2**63) % 2**64 - 2**63


def _shifted(bits: torch.Tensor, places: int) -> torch.Tensor:
    """As an unsigned >>. The division is exact, so it does not matter how a runtime rounds."""
    whole = (bits & -(1 << places)) // (1 << places)
    return whole & ((1 << (64 - places)) - 1)


def _hash(bits: torch.Tensor) -> torch.Tensor:
    """hash_key() of common/base/hash.h."""
    bits = (bits ^ _shifted(bits, 30)) * _signed(0xBF58476D1CE4E5B9)
    bits = (bits ^ _shifted(bits, 27)) * _signed(0x94D049BB133111EB)
    return bits ^ _shifted(bits, 31)


def _fraction(bits: torch.Tensor) -> torch.Tensor:
    return (bits & 0xFFFFFF).float() * 2.0**-24


@dataclass(frozen=True)
class InitialValues:
    """What kvstore/update/initializer.c gives a key that has no row, to within rounding."""

    kind: int
    a: float
    b: float
    salt: int
    dim: int
    is_float16: bool = False

    @classmethod
    def of(cls, table: SparseTable) -> "InitialValues":
        definition = table._definition
        salt = int(_hash(torch.tensor(_signed(~definition.seed), device="cpu")))
        init = definition.init
        return cls(init.kind, init.a, init.b, salt, table.dim, table.dtype == "float16")

    def __call__(self, keys: torch.Tensor) -> torch.Tensor:
        values = self._draw(keys)
        return values.half().float() if self.is_float16 else values

    def _draw(self, keys: torch.Tensor) -> torch.Tensor:
        if self.kind not in (_UNIFORM, _NORMAL):
            return torch.full((*keys.shape, self.dim), float(self.a), device=keys.device)
        strides = [_signed((place + 1) * _GOLDEN_RATIO) for place in range(self.dim)]
        stream = _hash(_hash(keys) ^ self.salt).unsqueeze(-1)
        bits = _hash(stream + torch.tensor(strides, device=keys.device))
        if self.kind == _UNIFORM:
            return self.a + (self.b - self.a) * _fraction(_shifted(bits, 40))
        chance = (_shifted(bits, 33).float() + 0.5) * 2.0**-31
        angle = (_fraction(bits) - 0.5) * math.pi
        return self.a + self.b * (torch.sqrt(-2 * torch.log(chance)) * torch.sin(angle))


def find(stored: torch.Tensor, keys: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The keys' places among the ascending `stored`, and which of them are there.

    It is a binary search, since ONNX has no searchsorted().
    """
    places, length = torch.zeros_like(keys), stored.shape[0]
    while length > 1:
        half = length // 2
        places = torch.where(stored[places + half] <= keys, places + half, places)
        length -= half
    return places, stored[places] == keys
