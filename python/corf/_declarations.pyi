# The module itself is written by python/declarations.py when the package is built.
from typing import Any

ffi: Any
