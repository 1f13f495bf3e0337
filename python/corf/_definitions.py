"""What defines a table: its optimizer, initial values, schedule, admission and eviction.

Each class writes itself into a corf_table_options. The library checks the values.
"""

import abc
import dataclasses
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from ._errors import InvalidError
from ._library import CData, check, choose, ffi, fill, lib, to_number


def _pair(value: Any, what: str) -> tuple[Any, Any]:
    try:
        first, second = value
    except (TypeError, ValueError):
        raise InvalidError(f"{what} must be a pair of numbers, not {value!r}") from None
    return first, second


class Part(abc.ABC):
    """One part of a table's definition."""

    @abc.abstractmethod
    def _write(self, options: CData) -> None: ...


@dataclass(frozen=True, kw_only=True)
class Optimizer(Part):
    """What the servers do with a gradient. On a sparse table each row is its own parameter.

    `bounds` clamps updated weights to (low, high). `scale_stale` divides an ASYNC gradient by its
    staleness.
    """

    bounds: tuple[float, float] | None = None
    scale_stale: bool = False

    @abc.abstractmethod
    def _defaults(self) -> CData: ...

    def _write(self, options: CData) -> None:
        fields = {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}
        if (bounds := fields.pop("bounds")) is not None:
            fields["min_weight"], fields["max_weight"] = _pair(bounds, "bounds")
        if "betas" in fields:
            fields["beta1"], fields["beta2"] = _pair(fields.pop("betas"), "betas")
        options.optimizer = self._defaults()
        fill(options.optimizer, **fields)


@dataclass(frozen=True)
class SGD(Optimizer):
    """As torch.optim.SGD."""

    lr: float = 1e-3
    momentum: float = 0
    _: KW_ONLY
    weight_decay: float = 0
    nesterov: bool = False

    def _defaults(self) -> CData:
        return lib.corf_sgd(0)


@dataclass(frozen=True)
class Adagrad(Optimizer):
    """As torch.optim.Adagrad."""

    lr: float = 1e-2
    initial_accumulator: float = 0
    eps: float = 1e-10
    _: KW_ONLY
    weight_decay: float = 0

    def _defaults(self) -> CData:
        return lib.corf_adagrad(0)


@dataclass(frozen=True)
class RowwiseAdagrad(Optimizer):
    """Adagrad with one accumulator for each row, of the mean squared gradient."""

    lr: float = 1e-2
    initial_accumulator: float = 0
    eps: float = 1e-10

    def _defaults(self) -> CData:
        return lib.corf_rowwise_adagrad(0)


@dataclass(frozen=True)
class PaddleAdagrad(Optimizer):
    """The row-wise rule of PaddlePaddle's sparse tables, with its defaults."""

    lr: float = 0.05
    initial_accumulator: float = 3
    _: KW_ONLY
    bounds: tuple[float, float] | None = (-10, 10)

    def _defaults(self) -> CData:
        optimizer = lib.corf_paddle_adagrad(0)
        fill(optimizer, min_weight=float("-inf"), max_weight=float("inf"))
        return optimizer


@dataclass(frozen=True)
class Adam(Optimizer):
    """As torch.optim.Adam, or with `decoupled`, AdamW."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0
    _: KW_ONLY
    decoupled: bool = False

    def _defaults(self) -> CData:
        return lib.corf_adam(0)


@dataclass(frozen=True)
class FTRL(Optimizer):
    """FTRL-Proximal, whose `l1` drives weights to exactly zero."""

    lr: float = 0.1
    _: KW_ONLY
    l1: float = 0
    l2: float = 0
    beta: float = 0
    initial_accumulator: float = 0.1

    def _defaults(self) -> CData:
        return lib.corf_ftrl(0)


@dataclass(frozen=True)
class Sum(Optimizer):
    """Adds what is pushed."""

    def _defaults(self) -> CData:
        return lib.corf_sum()


class Init(Part):
    """Initial values: a function of the table's seed and the key."""


@dataclass(frozen=True)
class Zeros(Init):
    def _write(self, options: CData) -> None:
        options.init = lib.corf_zeros()


@dataclass(frozen=True)
class Constant(Init):
    value: float

    def _write(self, options: CData) -> None:
        options.init = lib.corf_constant(to_number("double", self.value, "value"))


@dataclass(frozen=True)
class Uniform(Init):
    low: float
    high: float

    def _write(self, options: CData) -> None:
        low, high = to_number("double", self.low, "low"), to_number("double", self.high, "high")
        options.init = lib.corf_uniform(low, high)


@dataclass(frozen=True)
class Normal(Init):
    mean: float = 0
    std: float = 1

    def _write(self, options: CData) -> None:
        mean, std = to_number("double", self.mean, "mean"), to_number("double", self.std, "std")
        options.init = lib.corf_normal(mean, std)


class Schedule(Part):
    """Multiplies the learning rate by a function of the global step, t.

    With `warmup_steps` the factor first rises in a line to 1, and t counts from there.
    """

    _kind: ClassVar[int]

    def _write(self, options: CData) -> None:
        fill(options.schedule, kind=self._kind, **vars(self))

    def factor(self, step: int) -> float:
        """The factor at a global step."""
        options = ffi.new("corf_table_options *")
        self._write(options)
        factor = ffi.new("double *")
        step = to_number("uint64_t", step, "step")
        check(lib.corf_schedule_factor(ffi.addressof(options, "schedule"), step, factor))
        return float(factor[0])


@dataclass(frozen=True)
class Warmup(Schedule):
    """1, after the warm-up."""

    warmup_steps: int
    _kind = lib.CORF_FLAT


@dataclass(frozen=True)
class _Decay(Schedule):
    rate: float
    steps: int
    _: KW_ONLY
    staircase: bool = False
    warmup_steps: int = 0


class ExponentialDecay(_Decay):
    """rate ** (t / steps). `staircase` rounds t / steps down."""

    _kind = lib.CORF_EXPONENTIAL


class NaturalExponentialDecay(_Decay):
    """exp(-rate * t / steps). `staircase` rounds t / steps down."""

    _kind = lib.CORF_NATURAL_EXPONENTIAL


class InverseTimeDecay(_Decay):
    """1 / (1 + rate * t / steps). `staircase` rounds t / steps down."""

    _kind = lib.CORF_INVERSE_TIME


@dataclass(frozen=True)
class CosineDecay(Schedule):
    """From 1 down to `rate` over `steps`."""

    rate: float
    steps: int
    _: KW_ONLY
    warmup_steps: int = 0
    _kind = lib.CORF_COSINE


@dataclass(frozen=True)
class NoamDecay(Schedule):
    """rate * min(1 / sqrt(t + 1), (t + 1) / steps ** 1.5)."""

    rate: float
    steps: int
    _kind = lib.CORF_NOAM


@dataclass(frozen=True, kw_only=True)
class Admit(Part):
    """Stores a key only at its `after`-th push, or at each push by a `probability`."""

    after: int | None = None
    probability: float | None = None

    def _write(self, options: CData) -> None:
        # To C, 0 means that every key is admitted: the opposite of what this would say.
        if self.probability == 0:
            raise InvalidError("a probability of 0 would admit no key")
        fill(options, admit_after=self.after, admit_probability=self.probability)


@dataclass(frozen=True, kw_only=True)
class Evict(Part):
    """Drops rows not written for `after` global steps, and the least recent past `max_rows`."""

    after: int | None = None
    max_rows: int | None = None

    def _write(self, options: CData) -> None:
        fill(options, evict_after=self.after, max_rows=self.max_rows)


_PARTS: dict[str, tuple[type[Part], str]] = {
    "optimizer": (Optimizer, "corf.Adagrad(lr=0.05)"),
    "init": (Init, "corf.Normal(0, 0.01)"),
    "schedule": (Schedule, "corf.Warmup(1000)"),
    "admit": (Admit, "corf.Admit(after=3)"),
    "evict": (Evict, "corf.Evict(max_rows=1_000_000)"),
}


DTYPES = {"float32": lib.CORF_FLOAT32, "float16": lib.CORF_FLOAT16}


def choose_dtype(dtype: object) -> int:
    """Takes a name, or a type of NumPy's or PyTorch's."""
    name = getattr(dtype, "__name__", str(dtype)).removeprefix("torch.")
    return choose("dtype", name, DTYPES)


def table_options(**parts: Part | None) -> CData:
    """The library's defaults, changed by the parts that are not None."""
    options = ffi.new("corf_table_options *")
    lib.corf_table_options_init(options, ffi.sizeof(options[0]))
    for name, part in parts.items():
        kind, example = _PARTS[name]
        if isinstance(part, kind):
            part._write(options)
        elif part is not None:
            raise InvalidError(f"{name} must be one of Corf's, such as {example}, not {part!r}")
    return options
