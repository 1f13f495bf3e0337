"""Corf, a parameter server: the trainer's side. `corf.torch` has the PyTorch modules."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import _library
from ._arrays import keys
from ._batches import Batches
from ._communicator import Communicator
from ._definitions import (
    FTRL,
    SGD,
    Adagrad,
    Adam,
    Admit,
    Constant,
    CosineDecay,
    Evict,
    ExponentialDecay,
    Init,
    InverseTimeDecay,
    NaturalExponentialDecay,
    NoamDecay,
    Normal,
    Optimizer,
    PaddleAdagrad,
    RowwiseAdagrad,
    Schedule,
    Sum,
    Uniform,
    Warmup,
    Zeros,
)
from ._errors import (
    AbortedError,
    ConflictError,
    CorruptError,
    DeniedError,
    Error,
    EvictedError,
    ForkedError,
    InterruptedError,
    InvalidError,
    IOError,
    LimitError,
    MembershipChangedError,
    NoMemoryError,
    NotFoundError,
    RestartedError,
    RollbackWarning,
    RolledBackError,
    TimeoutError,
    UnavailableError,
)
from ._files import FileReport
from ._job import job_drain, job_status, job_stop, job_verify
from ._rounds import RoundOrder, RoundReport, Rounds
from ._stages import MicroBatch, Stage
from ._state import State
from ._tables import DenseTable, SparseTable, Table

__all__ = [
    "FTRL",
    "SGD",
    "AbortedError",
    "Adagrad",
    "Adam",
    "Admit",
    "Batches",
    "Communicator",
    "ConflictError",
    "Constant",
    "CorruptError",
    "CosineDecay",
    "DeniedError",
    "DenseTable",
    "Error",
    "Evict",
    "EvictedError",
    "ExponentialDecay",
    "FileReport",
    "ForkedError",
    "IOError",
    "Init",
    "InterruptedError",
    "InvalidError",
    "InverseTimeDecay",
    "LimitError",
    "MembershipChangedError",
    "MicroBatch",
    "NaturalExponentialDecay",
    "NoMemoryError",
    "NoamDecay",
    "Normal",
    "NotFoundError",
    "Optimizer",
    "PaddleAdagrad",
    "RestartedError",
    "RollbackWarning",
    "RolledBackError",
    "RoundOrder",
    "RoundReport",
    "Rounds",
    "RowwiseAdagrad",
    "Schedule",
    "SparseTable",
    "Stage",
    "State",
    "Sum",
    "Table",
    "TimeoutError",
    "UnavailableError",
    "Uniform",
    "Warmup",
    "Zeros",
    "job_drain",
    "job_status",
    "job_stop",
    "job_verify",
    "keys",
]

__version__ = _library.from_text(_library.lib.corf_version())

if TYPE_CHECKING:
    from . import torch as torch
else:

    def __getattr__(name: str) -> ModuleType:
        # PyTorch is optional and slow to import, so corf.torch is loaded at its first use.
        if name == "torch":
            return importlib.import_module("corf.torch")
        raise AttributeError(f"module 'corf' has no attribute {name!r}")
