"""Importing this before FBGEMM gives it its fastest kernels.

FBGEMM's package and PyTorch each contain the kernels. The package's copy runs row-wise Adagrad in
portable reference code, and PyTorch's in code generated for the processor, several times as fast.
Once PyTorch's symbols are global, the dynamic linker prefers them.
"""

import ctypes
from pathlib import Path

import torch

ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libtorch_cpu.so"), ctypes.RTLD_GLOBAL)
