"""What is measured, and who takes part. Like all that the command itself imports, this needs only
the standard library."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

Json: TypeAlias = dict[str, Any]

STANDARD_ROWS = 4_000_000
TABLES, TABLE_ROWS = 26, 150_000  # of workload E, at the standard size


@dataclass(frozen=True)
class Workload:
    title: str
    unit: str
    heat: str  # a system's processes, and so its table, last for the workloads of one heat
    less_is_better: bool = False
    has_rounds: bool = True
    is_default: bool = True


WORKLOADS = {
    "E": Workload("E", "M keys/s", "fields"),
    "M": Workload("M", "bytes a row", "narrow", less_is_better=True, has_rounds=False),
    "S": Workload("S", "M keys/s", "narrow"),
    "S-uniform": Workload("S, uniform", "M keys/s", "narrow"),
    "L": Workload("L", "µs", "narrow", less_is_better=True),
    "D": Workload("D", "GB/s", "narrow"),
    "S-new": Workload("S, new keys", "M keys/s", "narrow"),
    "S-wide": Workload("S, width 64", "M keys/s", "wide"),
    "wide-deep": Workload("Wide & deep", "k samples/s", "models"),
    "DeepFM": Workload("DeepFM", "k samples/s", "models"),
    "S-large": Workload("S, ten times the rows", "M keys/s", "scale", is_default=False),
    "M-large": Workload(
        "M, ten times the rows", "bytes a row", "scale", True, has_rounds=False, is_default=False
    ),
    **{
        f"CPU-{count}": Workload(f"{count} of each", "ns a key", "scale", True, is_default=False)
        for count in (1, 4, 16)
    },
}
VARIANTS = ("S-uniform", "S-wide", "S-new")
SPARSE = ("S", *VARIANTS)
MODELS = ("wide-deep", "DeepFM")
CROWDS = ("CPU-1", "CPU-4", "CPU-16")

REQUIREMENTS = {
    "corf": ["numpy", "cffi", "setuptools>=70.1", "patchelf", "matplotlib"],
    # A release of FBGEMM needs one of PyTorch, so all systems that use PyTorch have that one.
    "torch": [
        *("torch==2.14.*", "fbgemm-gpu-cpu==1.9.0", "numpy", "cffi"),
        *("tensordict", "torchmetrics==1.0.3", "tqdm", "pyre-extensions", "iopath"),
    ],
    "tensorflow": ["tensorflow-cpu"],
    "paddle": ["paddlepaddle==2.6.2", "numpy<2", "protobuf>=4.21,<5", "setuptools"],
    "redis": ["redis", "hiredis", "numpy"],
}
# These are installed without their dependencies, among which are builds for a GPU.
BARE_REQUIREMENTS = {"torch": ["torchrec==1.9.2"]}


@dataclass(frozen=True)
class Entry:
    """A system, used in one way."""

    title: str
    program: str  # in peers/
    environment: str
    workloads: tuple[str, ...]
    over_tcp: bool = True
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def is_corf(self) -> bool:
        return self.program.startswith("corf")


# Large tensors then reuse huge pages, in place of being mapped and faulted in at every step.
_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:"
    "glibc.malloc.trim_threshold=4294967296"
}
_TCP = {"CORF_TRANSPORT": "tcp"}
_TIMED = (*SPARSE, "D", "L")
_ALL = (*_TIMED, "M", "wide-deep")

ENTRIES = {
    "corf-tcp": Entry("Corf", "corf_c", "corf", _ALL + CROWDS, True, _TCP),
    "corf-host": Entry("Corf", "corf_c", "corf", (*_ALL, "S-large", "M-large"), False),
    "corf-sync-tcp": Entry("Corf in SYNC", "corf_c", "corf", ("S",), True, _TCP),
    "corf-sync-host": Entry("Corf in SYNC", "corf_c", "corf", ("S",), False),
    "corf-python-tcp": Entry(
        "Corf from Python", "corf_python", "corf", ("S", "D", "L"), True, _TCP
    ),
    "corf-python-host": Entry("Corf from Python", "corf_python", "corf", ("S", "D", "L"), False),
    "corf-modules-host": Entry("Corf's `Embedding` modules", "corf_torch", "torch", ("E",), False),
    "corf-collection-host": Entry(
        "Corf's `EmbeddingCollection`", "corf_torch", "torch", ("E",), False
    ),
    "corf-torch-tcp": Entry("Corf", "corf_torch", "torch", ("DeepFM",), True, _TCP),
    "corf-torch-host": Entry("Corf", "corf_torch", "torch", ("E", "DeepFM"), False),
    "torch-tcp": Entry("PyTorch RPC", "pytorch_rpc", "torch", _TIMED, True, _MALLOC),
    "torch-shm": Entry("PyTorch RPC", "pytorch_rpc", "torch", _TIMED, False, _MALLOC),
    "torch-alone": Entry(
        "PyTorch in one process", "pytorch_alone", "torch", ("E", "DeepFM"), False, _MALLOC
    ),
    "fbgemm": Entry("FBGEMM", "fbgemm", "torch", ("E",), False, _MALLOC),
    "fbgemm-rowwise": Entry(
        "FBGEMM with row-wise Adagrad", "fbgemm", "torch", ("E",), False, _MALLOC
    ),
    "tensorflow": Entry("TensorFlow", "tensorflow_ps", "tensorflow", _TIMED, True, _MALLOC),
    "paddle": Entry("Paddle", "paddle_ps", "paddle", (*SPARSE, "L", "M", "wide-deep")),
    "redis": Entry("Redis", "redis_store", "redis", (*_TIMED, "M")),
}


@dataclass(frozen=True)
class Setup:
    """What every program of a run is told."""

    rows: int
    rounds: int
    seconds: float  # of a round, where it has no fixed number of steps
    build: str
    inputs: str  # the folder that inputs.py has filled
    criteo: list[str]  # the training and the test file, or neither

    def rows_of(self, workload: str) -> int:
        if workload == "E":
            return TABLES * (TABLE_ROWS * self.rows // STANDARD_ROWS)
        # All systems hold their tables at once, and wide rows are four times the size.
        return self.rows // 2 if workload == "S-wide" else self.rows


class Failure(Exception):  # noqa: N818
    """Why there is no figure, in a sentence."""
