"""What is measured, and who takes part. Like all that the command itself imports, this needs only
the standard library."""

import enum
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
    "E": Workload("E, the embedding layer", "M keys/s", "fields"),
    "M": Workload("M", "bytes a row", "narrow", less_is_better=True, has_rounds=False),
    "S": Workload("S", "M keys/s", "narrow"),
    "S-uniform": Workload("S, uniform", "M keys/s", "narrow"),
    "L": Workload("L", "µs", "narrow", less_is_better=True),
    "D": Workload("D", "GB/s", "narrow"),
    "S-new": Workload("S, new keys", "M keys/s", "narrow"),
    "S-wide": Workload("S, width 64", "M keys/s", "wide"),
    "wide-deep": Workload("Wide & deep", "k samples/s", "models"),
    "DeepFM": Workload("DeepFM", "k samples/s", "models"),
    "DLRM": Workload("DLRM, two ranks", "k samples/s", "ranks"),
    "R": Workload("R", "round trips", "counts", less_is_better=True, has_rounds=False),
    "R-prefetch": Workload("R with `prefetch`", "round trips", "counts", True, has_rounds=False),
    "W-tables": Workload("W in 200 tables", "ms a step", "counts", less_is_better=True),
    "W-servers": Workload("W on 16 servers", "ms a step", "counts", less_is_better=True),
    "S-large": Workload("S, ten times the rows", "M keys/s", "scale", is_default=False),
    "M-large": Workload(
        "M, ten times the rows", "bytes a row", "scale", True, has_rounds=False, is_default=False
    ),
    **{
        f"CPU-{count}": Workload(f"{count} of each", "ns a key", "scale", True, is_default=False)
        for count in (1, 4, 16)
    },
}
SPARSE = ("S", "S-uniform", "S-wide", "S-new")
ONE_TABLE = (*SPARSE, "D", "L", "M")
MODELS = ("DeepFM", "DLRM", "wide-deep")
TRAINING = ("E", *MODELS)
TRIPS = ("R", "R-prefetch")
SPREADS = ("W-tables", "W-servers")
CROWDS = ("CPU-1", "CPU-4", "CPU-16")

REQUIREMENTS = {
    "corf": ["numpy", "cffi", "setuptools>=70.1", "patchelf", "matplotlib"],
    # A release of FBGEMM needs one of PyTorch, so all systems that use PyTorch have that one.
    "torch": [
        *("torch==2.14.*", "fbgemm-gpu-cpu==1.9.0", "numpy", "cffi"),
        *("tensordict", "torchmetrics==1.0.3", "tqdm", "pyre-extensions", "iopath"),
    ],
    "tensorflow": ["tensorflow-cpu"],
    "tfra": ["tensorflow-cpu==2.16.2", "tf-keras==2.16.*", "setuptools<80"],
    "paddle": ["paddlepaddle==2.6.2", "numpy<2", "protobuf>=4.21,<5", "setuptools"],
    "redis": ["redis", "hiredis", "numpy"],
}
# These are installed without their dependencies, among which are builds for a GPU.
BARE_REQUIREMENTS = {
    "torch": ["torchrec==1.9.2"],
    "tfra": ["tensorflow-recommenders-addons==0.8.1"],
}


class Link(enum.Enum):
    """What is between a trainer and the rows."""

    NONE = "one process"
    HOST = "same host"
    TCP = "TCP"
    ENCRYPTED = "encrypted TCP"


@dataclass(frozen=True)
class Entry:
    """A system, used in one way."""

    title: str
    program: str  # in peers/
    environment: str
    workloads: tuple[str, ...]
    link: Link
    variables: dict[str, str] = field(default_factory=dict)

    @property
    def is_corf(self) -> bool:
        return self.program.startswith("corf")

    @property
    def over_tcp(self) -> bool:
        return self.link in (Link.TCP, Link.ENCRYPTED)

    @property
    def system(self) -> str:
        return "Corf" if self.is_corf else self.title.split()[0].rstrip(",")


def _corf(
    name: str, title: str, program: str, environment: str, **workloads: tuple[str, ...]
) -> dict[str, Entry]:
    """An entry for each of the keywords `host`, `tcp` and `encrypted`."""
    return {
        f"{name}-{link}": Entry(title, program, environment, taken, Link[link.upper()])
        for link, taken in workloads.items()
    }


_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
# Large tensors then reuse huge pages, in place of being mapped and faulted in at every step.
_MALLOC = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1:glibc.malloc.mmap_max=0:"
    "glibc.malloc.trim_threshold=4294967296"
}
_TIMED = (*SPARSE, "D", "L")
_BASIC = ("S", "D", "L")
_ALONE = ("E", "DeepFM")

# fmt: off
ENTRIES = {
    **_corf("corf", "Corf", "corf_c", "corf",
            host=(*ONE_TABLE, "wide-deep", "S-large", "M-large"),
            tcp=(*ONE_TABLE, "wide-deep", *TRIPS, *SPREADS, *CROWDS),
            encrypted=_BASIC),
    **_corf("corf-sync", "Corf in SYNC", "corf_c", "corf", host=("S",), tcp=("S",)),
    **_corf("corf-python", "Corf from Python", "corf_python", "corf", host=_BASIC, tcp=_BASIC),
    **_corf("corf-modules", "Corf's modules", "corf_torch", "torch", host=("E",)),
    **_corf("corf-collection", "Corf's collection", "corf_torch", "torch",
            host=("E",), tcp=("E",), encrypted=("E",)),
    **_corf("corf-collection-rowwise", "Corf's collection, row-wise", "corf_torch", "torch",
            host=("E",)),
    **_corf("corf-converted", "Corf, converted", "corf_torch", "torch",
            host=_ALONE, tcp=("DeepFM",), encrypted=("DeepFM",)),
    **_corf("corf-dlrm", "Corf, converted", "corf_dlrm", "torch",
            host=("DLRM",), tcp=("DLRM",), encrypted=("DLRM",)),
    "fbgemm": Entry("FBGEMM", "fbgemm", "torch", _ALONE, Link.NONE, _MALLOC),
    "fbgemm-rowwise": Entry("FBGEMM, row-wise", "fbgemm", "torch", _ALONE, Link.NONE, _MALLOC),
    "torch-alone": Entry("PyTorch", "pytorch_alone", "torch", _ALONE, Link.NONE, _MALLOC),
    "torch-tcp": Entry("PyTorch RPC", "pytorch_rpc", "torch", _TIMED, Link.TCP, _MALLOC),
    "torch-shm": Entry("PyTorch RPC", "pytorch_rpc", "torch", _TIMED, Link.HOST, _MALLOC),
    "torchrec": Entry("TorchRec", "torchrec_gloo", "torch", ("DLRM",), Link.TCP, _MALLOC),
    "tensorflow": Entry("TensorFlow", "tensorflow_ps", "tensorflow", _TIMED, Link.TCP, _MALLOC),
    # Memory that malloc() retained would count against it in M.
    "tfra": Entry("TFRA", "tfra", "tfra", ("M", "S", "S-uniform", "S-new"), Link.TCP, _HUGE_PAGES),
    "paddle": Entry("Paddle", "paddle_ps", "paddle", (*SPARSE, "L", "M", "wide-deep"), Link.TCP),
    "redis": Entry("Redis", "redis_store", "redis", ONE_TABLE, Link.TCP),
}
# fmt: on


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
