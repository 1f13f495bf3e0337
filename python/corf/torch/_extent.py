"""How much of a table PyTorch is shown, and whether that much fits in this process."""

import os
from dataclasses import dataclass
from typing import Any

from .._errors import InvalidError, LimitError

# Reading a whole table takes up to four copies of it for a moment, and training needs room too.
MOST_BYTES = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 8


@dataclass(eq=False)
class Extent:
    """The shape under which a sparse table is a parameter."""

    name: str
    dim: int
    vocabulary: int | None  # rows 0 up to this are the matrix that PyTorch sees; None: it sees none
    is_closed: bool = False  # other keys are errors. Such a matrix has been in memory, and fits.
    process_group: Any = None  # of the DistributedDataParallel that wraps its module

    @property
    def shape(self) -> tuple[int, ...]:
        return (0,) if self.vocabulary is None else (self.vocabulary, self.dim)

    @property
    def fits(self) -> bool:
        """Whether the program can have the whole matrix."""
        if self.vocabulary is None:
            return False
        return self.is_closed or 4 * self.vocabulary * self.dim <= MOST_BYTES

    def check_fits(self, rows: int, floats_a_row: int) -> None:
        size = 4 * rows * floats_a_row
        if size > MOST_BYTES and not self.is_closed:
            raise LimitError(
                f"table {self.name!r} would take {size / 2**30:.3g} GiB here, and the limit is "
                f"{MOST_BYTES / 2**30:.3g}, an eighth of the machine's memory. Keep it in the "
                "job's checkpoints (--checkpoint-dir, comm.checkpoint()), and leave it out of "
                "state_dict() with corf.torch.omit_rows(model). To read or write some rows, use "
                "its table; to initialise it, init="
            )

    def check_matrix(self) -> int:
        """The rows of the matrix, if the program can have all of it."""
        if self.vocabulary is None:
            raise InvalidError(
                f"table {self.name!r} has a row for every key, so its parameter cannot be read or "
                "written as a whole. Leave it out here, and use init= for initial values, "
                "weight_decay= for a penalty and module.table for single rows; or convert() an "
                "nn.Embedding, whose weight is a matrix"
            )
        self.check_fits(self.vocabulary, self.dim)
        return self.vocabulary
