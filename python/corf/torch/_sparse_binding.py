"""A TableWeight's tie to its sparse table."""

import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .. import _whole_rows
from .._arrays import Keys, Values, as_keys
from .._errors import InvalidError
from .._library import lib
from .._session import OptimizerStep
from .._tables import SparseTable
from ._binding import ParameterBinding
from ._calls import Call
from ._extent import Extent
from ._gradient import KeyedRows, Part, RowGradient, join, nonzero_rows
from ._matrix import Matrix
from ._operators import make_token
from ._swap import become
from ._weight import TableWeight

if TYPE_CHECKING:
    from ._training import Training

_UNTRAINED = "an empty table"  # the mark of one that began with nothing but its first values


def _note_loss_of_module(reference: "weakref.ref[SparseBinding]") -> None:
    if (binding := reference()) is not None:
        binding.module_count -= 1
        binding.token = binding.token if binding.module_count else None


class SparseBinding(ParameterBinding):
    table: SparseTable

    def __init__(
        self,
        training: "Training",
        table: SparseTable,
        parameter: TableWeight,
        extent: Extent,
        **rule: bool,
    ) -> None:
        parameter.binding = self
        super().__init__(training, table, parameter, **rule)
        self.extent = extent
        self.matrix = Matrix(self)
        self.is_unused = False  # its module is gone
        self.is_in_same_job = False  # as the state without rows that is being loaded
        self.last_round: list[Any] = []  # the forms of the lookups in the last round that it began
        self.token: torch.Tensor | None = make_token(self)  # the parameter, to torch.compile
        self.note_form()
        self.module_count = 0  # of those that have the parameter, and are alive

    def keep_token_for(self, module: torch.nn.Module) -> None:
        self.module_count += 1
        weakref.finalize(module, _note_loss_of_module, weakref.ref(self))

    def note_form(self) -> None:
        """Copies what compiled code must know of the parameter, which it cannot ask."""
        with torch._C.DisableTorchFunctionSubclass():
            weight = self.parameter
            self.is_trained, self.dtype, self.device = (
                weight.requires_grad,
                weight.dtype,
                weight.device,
            )

    def note_move(self) -> None:
        """The token's gradient must have the parameter's new type and device."""
        self.note_form()
        self.token = None if self.token is None else make_token(self)

    # Reading

    def _refuse_if_out_of_reach(self) -> None:
        self.refuse_if_retired()
        if not self.training.is_live:
            raise InvalidError(
                f"the rows of table {self.table.name!r} are out of reach, since its communicator "
                "has stopped: take corf.torch.to_torch(model) or model.state_dict() before that"
            )

    def before_use(self) -> None:
        self._refuse_if_out_of_reach()
        self.session.end_open_step()

    def before_read(self) -> None:
        # Every lookup comes this way, and seldom has anything to do.
        is_open = self.session.optimizer_step is OptimizerStep.OPEN
        if is_open or self.is_retired or not self.training.is_live:
            self.before_use()
        self.matrix.write_back()

    def stored_rows(self) -> tuple[Keys, Values]:
        """Whole rows, by ascending key."""
        self.before_read()
        self.extent.check_fits(self.table.size(), _whole_rows.row_floats(self.table))
        return _whole_rows.read(self.table)

    def is_stray(self, keys: Keys) -> Any:
        """Which keys are outside the matrix that PyTorch sees."""
        return keys.view(np.uint64) >= (self.extent.vocabulary or 0)

    def stray_rows(self) -> KeyedRows:
        keys, rows = self.stored_rows()
        stray = self.is_stray(keys)
        values = rows[stray, : self.table.dim]
        return KeyedRows(torch.from_numpy(keys[stray]), torch.from_numpy(values).contiguous())

    def copy_matrix(self) -> torch.Tensor:
        """All that there is of the table, or an error."""
        values = self.matrix.values().clone()
        if not self.extent.is_closed and len(strays := self.stray_rows().keys):
            raise InvalidError(
                f"table {self.table.name!r} has {len(strays)} keys beyond its embedding's "
                f"{self.extent.vocabulary} rows, which a plain copy would lose: give the embedding "
                "room for all its keys, or use corf.torch.Embedding, whose copies take any key"
            )
        return values

    # Writing

    def flush(self) -> None:
        self.matrix.write_back()

    def write_first_values(self, keys: Keys, values: torch.Tensor) -> None:
        """Rows that the table has already stay."""
        if self.training.comm.rank <= 0 and self.extent.is_closed and not self.table.size():
            self.marks.clear()

        def write() -> None:
            if not self.table.size():
                self.marks.set(_UNTRAINED)
            _whole_rows.write(self.table, keys, values, lib.CORF_VALUES_ONLY, if_absent=True)

        self.write_once("first values", write, str(len(keys)))

    def load(self, matrix: torch.Tensor | None, strays: KeyedRows | None) -> None:
        """The table gets these rows and no others. Their optimizer state stays."""
        self.before_read()
        parts = [] if strays is None else [strays]
        if matrix is not None:
            parts.append(KeyedRows(torch.arange(len(matrix), device="cpu"), matrix))

        def write() -> None:
            for keys, rows in parts:
                _whole_rows.write(self.table, keys, rows, lib.CORF_VALUES_KEEPING_STATE)
            loaded = np.concatenate([as_keys(part.keys) for part in parts])
            if not self.extent.is_closed and self.table.size() > len(loaded):
                self.table.remove(np.setdiff1d(_whole_rows.stored_keys(self.table), loaded))
            self.marks.discard(_UNTRAINED)

        self.write_loaded(write, *(tensor for part in parts for tensor in part))
        self.matrix.follow_write()

    def has_trained_rows(self) -> bool:
        """Whether the table holds more than the values that a program has started it with."""
        mark, step = self.marks.get(_UNTRAINED), self.training.comm.global_step
        is_untrained = self.is_starting and mark is not None and mark.step >= step
        return not is_untrained and self.table.size() > 0

    def renormalise(self, keys: torch.Tensor, max_norm: float, norm_type: float) -> None:
        if not self.training.is_alone:
            raise InvalidError(
                f"max_norm rewrites rows of table {self.table.name!r} as they are read, which "
                "would undo the other trainers' work: use an optimizer's bounds=, or normalise "
                "the embedding's result"
            )
        self.before_read()
        distinct = np.unique(as_keys(keys))
        rows = torch.from_numpy(self.table.pull(distinct))
        bounded = rows.clone()
        torch.embedding_renorm_(bounded, torch.arange(len(rows), device="cpu"), max_norm, norm_type)
        changed = bounded.ne(rows).any(1)
        if changed.any():
            some = distinct[changed.numpy()]
            _whole_rows.write(self.table, some, bounded[changed], lib.CORF_VALUES_KEEPING_STATE)

    # Stepping

    def note_gradient(self) -> None:
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(self.parameter, TableWeight):
                self._refuse_if_out_of_reach()
            if self.is_retired or self.parameter.grad is not None:  # or its output was a spare
                super().note_gradient()

    def is_trained_without_hooks(self) -> bool:
        """Whether nothing but Corf sees a gradient on its way into .grad."""
        weight = self.parameter
        has_hooks = weight._backward_hooks or len(weight._post_accumulate_grad_hooks or ()) != 1
        return weight.requires_grad and not has_hooks and not self.is_retired

    def accumulate(self, part: Part) -> bool:
        """Adds to .grad as autograd would, but much faster. False leaves that to autograd."""
        if not self.is_trained_without_hooks() or not self.training.is_live:
            return False
        if (gradient := self.parameter.grad) is None:
            self.parameter.grad = RowGradient.of(part, self)
        elif type(gradient) is RowGradient:
            gradient.held.add([part])
        else:
            return False
        self.count_pass()
        return True

    def take_gradient(self, *, clear: bool) -> list[Part]:
        gradient = self.parameter.grad
        if isinstance(gradient, RowGradient):
            return gradient.held.parts(clear=clear)
        if gradient is None or self.extent.vocabulary is None:
            return []
        if clear:
            self.parameter.grad = None
        if not gradient.is_sparse:
            return [nonzero_rows(gradient.detach())]
        gradient = gradient.coalesce()
        return [KeyedRows(gradient.indices()[0], gradient.values())]

    def push_parts(self, parts: list[Part], factor: float, call: Call) -> None:
        part = join(parts)
        if factor != 1:
            keys, rows = part.by_key()
            part = KeyedRows(keys, rows * factor)
        if self.matrix.exists:
            self.matrix.note_push(part.by_key().keys)
        part.push(self.table, call)

    def begin_step(self) -> None:
        if self.matrix.exists:
            self.matrix.follow_step(is_alone=self.training.is_alone)

    # Leaving

    def can_hand_back(self) -> bool:
        return self.extent.is_closed and not self.is_omitted

    def hand_back(self) -> None:
        if self.can_hand_back():
            values = self.matrix.data()
            self.matrix.release()
            self.token = None
            become(self.parameter, torch.nn.Parameter(values))
            del self.parameter.binding  # type: ignore[attr-defined]
