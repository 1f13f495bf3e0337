"""Makes a module's state_dict() hold its tables' rows, and load_state_dict() replace them.

A converted embedding has its `weight`, as a plain one does. Rows outside that matrix, which are all
those of corf.torch.Embedding, are in `stored_keys` and `stored_rows`. An empty weight with neither
stands for rows that were left out.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

from .._errors import InvalidError
from ._binding import binding_of
from ._dense_binding import BufferBinding, DenseBinding
from ._gradient import KeyedRows
from ._sparse_binding import SparseBinding
from ._training import live_trainings
from ._weight import TableWeight

KEYS, ROWS = "stored_keys", "stored_rows"

State = dict[str, Any]


def add_hooks(module: torch.nn.Module) -> None:
    """They act on whatever of the module's own is bound, so they do nothing in a copy."""
    is_compiled = isinstance(module, torch.jit.ScriptModule)  # which takes no hooks
    if not is_compiled and _save not in module._state_dict_hooks.values():
        module.register_state_dict_pre_hook(_settle)
        module._register_state_dict_hook(_save)
        module._register_load_state_dict_pre_hook(_load, with_module=True)


def remove_hooks(module: torch.nn.Module) -> None:
    """Removes all of Corf's."""
    for hooks in (
        module._state_dict_pre_hooks,
        module._state_dict_hooks,
        module._load_state_dict_pre_hooks,
        module._forward_pre_hooks,
    ):
        for number, hook in list(hooks.items()):
            if (
                getattr(hook, "__module__", "").startswith("corf.")
                or getattr(hook, "hook", 0) is _load
            ):
                del hooks[number]


def omit_rows(model: torch.nn.Module, omit: bool = True) -> None:
    """Leaves the model's sparse tables out of its state_dict(), and out of its optimizer's.

    Such a state loads only into a job that has the tables, as one resumed from a checkpoint does.
    """
    for binding in _sparse_bindings(model):
        binding.is_omitted = omit


@contextlib.contextmanager
def without_rows(model: torch.nn.Module) -> Iterator[None]:
    """For a state that goes to another trainer of the same job, which has the same tables."""
    before = {binding: binding.is_omitted for binding in _sparse_bindings(model)}
    for binding in before:
        binding.is_omitted = binding.is_in_same_job = True
    try:
        yield
    finally:
        for binding, was_omitted in before.items():
            binding.is_omitted, binding.is_in_same_job = was_omitted, False


def _sparse_bindings(model: torch.nn.Module) -> list[SparseBinding]:
    parameters = [each for module in model.modules() for each in module._parameters.values()]
    return [each.binding for each in parameters if isinstance(each, TableWeight)]


def _own(module: torch.nn.Module) -> dict[str, SparseBinding | DenseBinding | BufferBinding]:
    own: dict[str, Any] = {}
    for name, parameter in module._parameters.items():
        if isinstance(parameter, TableWeight):
            own[name] = parameter.binding
        elif parameter is not None and (binding := binding_of(parameter)):
            own[name] = binding
    for training in live_trainings if module._buffers else ():
        own.update({each.name: each for each in training.buffers if each.module() is module})
    return own


def _settle(module: torch.nn.Module, *_: Any) -> None:
    for binding in _own(module).values():
        if binding.is_live:
            binding.session.end_open_step()


def _save(module: torch.nn.Module, state: State, prefix: str, _: Any) -> None:
    for name, binding in _own(module).items():
        key = prefix + name
        if key not in state or state[key] is module._parameters.get(name):  # keep_vars=True
            continue
        if isinstance(binding, SparseBinding):
            _save_rows(binding, state, prefix, key)
        if binding.is_live and not binding.training.is_alone:
            # A view would follow the other trainers' steps, at the cost of a pull of it each step.
            state[key] = state[key].clone()


def _save_rows(binding: SparseBinding, state: State, prefix: str, key: str) -> None:
    extent, weight = binding.extent, binding.parameter
    if binding.is_omitted or extent.vocabulary is None:
        state[key] = torch.empty(0, dtype=weight.dtype, device=weight.device)
    else:
        extent.check_matrix()
    if not binding.is_omitted and not extent.is_closed:
        strays = binding.stray_rows()
        if len(strays.keys) or extent.vocabulary is None:
            state[prefix + KEYS], state[prefix + ROWS] = strays


def _load(module: torch.nn.Module, state: State, prefix: str, options: State, *lists: Any) -> None:
    """Loads what is bound, and leaves PyTorch each tensor to copy to itself."""
    errors = lists[-1]
    for name, binding in _own(module).items():
        given, key = state.get(prefix + name), prefix + name
        own = module._parameters.get(name, module._buffers.get(name))
        assert own is not None
        if given is None and not own.numel() and _has_rows(binding):
            state[key] = own  # a state of the layers alone is whole in a job that has the rows
        if not isinstance(given, torch.Tensor) or given is own:
            continue
        if isinstance(binding, SparseBinding):
            state[key] = own
            strays = state.pop(prefix + KEYS, None), state.pop(prefix + ROWS, None)
            if problem := _load_rows(binding, given, *strays):
                errors.append(f'"{key}": {problem}')
        elif given.shape == own.shape:
            if options.get("assign_to_params_buffers"):
                raise InvalidError(
                    f"the parameter of table {binding.table.name!r} was replaced, and would no "
                    "longer be trained: load without assign=True, or before convert() or share()"
                )
            state[key] = own
            binding.session.end_open_step()
            binding.load(given)
            binding.training.pull(only_stale=True)


def _has_rows(binding: Any) -> bool:
    binding.before_read()
    return bool(binding.is_in_same_job or binding.has_trained_rows())


def _load_rows(binding: SparseBinding, given: torch.Tensor, keys: Any, rows: Any) -> str | None:
    """Returns what is wrong with the state, if anything is. Nothing has changed then."""
    extent, table = binding.extent, binding.table
    has_strays = keys is not None or rows is not None
    if given.shape == (0,) and not has_strays:
        if _has_rows(binding):
            return None
        return (
            f"the state has no rows for table {table.name!r}, and neither has this job. Resume "
            "the job that has them from its checkpoints, or load them with `corf restore`"
        )
    if given.shape != extent.shape:
        return f"size mismatch: the state has {tuple(given.shape)}, and the model {extent.shape}"
    if has_strays and (keys is None or rows is None or rows.shape != (len(keys), table.dim)):
        return f"{KEYS} and {ROWS} must have a key and a row of {table.dim} for each entry"
    if has_strays and extent.is_closed:
        return f'the state has keys beyond its {extent.vocabulary} rows: make it on device="meta"'
    matrix = None if extent.vocabulary is None else given.detach()
    binding.load(matrix, KeyedRows(keys, rows.detach()) if has_strays else None)
    return None
