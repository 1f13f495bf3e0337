"""Puts the tables' optimizer state in a torch.optim optimizer's state_dict(), and takes it back.

A table that follows the optimizer has PyTorch's own entries, so a plain model's optimizer can load
them. The state of rows outside a parameter's matrix, and all state of one of Corf's own optimizers,
is in `stored_keys` and `stored_state`, as the servers hold it.
"""

import copy
import math
import weakref
from collections.abc import Iterator, MutableMapping
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from .. import _whole_rows
from .._arrays import Keys, Values, as_keys, as_values
from .._definitions import SGD, Adagrad, Adam, Optimizer
from .._errors import InvalidError
from .._library import lib
from ._binding import ParameterBinding, binding_of
from ._dense_binding import DenseBinding
from ._rules import Group, is_known, rule_of
from ._sparse_binding import SparseBinding

if TYPE_CHECKING:
    from ._training import Training

Entry = dict[str, Any]
TorchOptimizer = torch.optim.Optimizer

_loading: "weakref.WeakKeyDictionary[TorchOptimizer, dict[ParameterBinding, Entry]]" = (
    weakref.WeakKeyDictionary()
)


def add_hooks(optimizer: TorchOptimizer) -> None:
    optimizer.register_state_dict_post_hook(_save, prepend=True)
    optimizer.register_load_state_dict_pre_hook(_set_aside)
    optimizer.register_load_state_dict_post_hook(_load, prepend=True)


def _bound(
    optimizer: TorchOptimizer, saved_groups: list[Group]
) -> Iterator[tuple[ParameterBinding, Group, int]]:
    """With its group, and its number in a state_dict()."""
    for group, saved in zip(optimizer.param_groups, saved_groups, strict=False):
        for parameter, number in zip(group["params"], saved["params"], strict=False):
            if binding := binding_of(parameter):
                yield binding, group, number


def _flush(optimizer: TorchOptimizer) -> None:
    for session in {binding.session for binding, _, _ in _bound(optimizer, optimizer.param_groups)}:
        session.flush()
    for entry in optimizer.state.values():
        if isinstance(entry, _LiveEntry) and entry.binding.is_live:
            entry.write_back()


def _is_left_alone(binding: ParameterBinding) -> bool:
    """A frozen parameter may be in an optimizer whose rule the servers lack."""
    has_rule = binding.has_own_optimizer or binding.rule is not None or binding.was_trained
    return not has_rule and not binding.parameter.requires_grad


def _names(rule: Optimizer | None) -> tuple[str, ...]:
    """PyTorch's names for the vectors that follow a row's values, in their order."""
    if isinstance(rule, Adam):
        return "exp_avg", "exp_avg_sq"
    if isinstance(rule, Adagrad):
        return ("sum",)
    return ("momentum_buffer",) if isinstance(rule, SGD) and rule.momentum else ()


def _rule(binding: ParameterBinding, optimizer: TorchOptimizer, group: Group) -> Optimizer | None:
    """None if the table has an optimizer of its own."""
    return None if binding.has_own_optimizer else rule_of(optimizer, group, binding.table.name)


def _matrix_rows(binding: ParameterBinding) -> int:
    """How many of the table's rows make up the parameter."""
    if isinstance(binding, SparseBinding):
        return binding.extent.vocabulary or 0
    return math.ceil(binding.parameter.numel() / _whole_rows.value_floats(binding.table))


def _refuse_geo(binding: ParameterBinding) -> None:
    if binding.session.options.mode == lib.CORF_GEO:
        raise InvalidError(
            f"in GEO each trainer steps its own copy of table {binding.table.name!r}, whose "
            "optimizer state cannot be saved or loaded: leave the optimizer's state_dict() out, "
            "or use another mode"
        )


# ---- Saving ----


def _save(optimizer: TorchOptimizer, state: dict[str, Any]) -> None:
    _flush(optimizer)
    for binding, group, number in _bound(optimizer, state["param_groups"]):
        if binding.is_omitted:
            state["state"][number] = {"omitted": True}
        elif entry := _read(binding, optimizer, group):
            state["state"][number] = entry
        else:
            state["state"].pop(number, None)


def hand_back(optimizer: TorchOptimizer, training: "Training") -> None:
    """The optimizer goes on without the tables, for parameters that will be in this process."""
    if not is_known(optimizer) or training.session.options.mode == lib.CORF_GEO:
        return
    for binding, group, _ in _bound(optimizer, optimizer.param_groups):
        if isinstance(live := optimizer.state.get(binding.parameter), _LiveEntry):
            live.write_back()
        leaves = isinstance(binding, SparseBinding) and not binding.can_hand_back()
        if binding.training is not training or binding.has_own_optimizer or leaves:
            continue
        if binding.rule is None and not binding.was_trained:
            entry = _untouched(binding, optimizer)
        else:
            entry = _read(binding, optimizer, group)
        if entry:
            entry.pop("corrections", None)
            optimizer.state[binding.parameter] = entry


def _read(binding: ParameterBinding, optimizer: TorchOptimizer, group: Group) -> Entry:
    if _is_left_alone(binding):
        return _untouched(binding, optimizer)
    rule = _rule(binding, optimizer, group)
    if rule is not None and not binding.has_rule(rule):
        return _untouched(binding, optimizer)
    if not binding.state_floats():
        return {}
    _refuse_geo(binding)
    is_sparse = isinstance(binding, SparseBinding)
    keys, rows = binding.stored_rows() if is_sparse else _whole_rows.read(binding.table)  # type: ignore[attr-defined]
    dim = _whole_rows.value_floats(binding.table)
    state = rows[:, dim : dim + binding.state_floats()]
    count = 0 if rule is None else _matrix_rows(binding)
    inside = keys.view(np.uint64) < count
    entry = {"step": torch.tensor(float(binding.steps))}
    if count:
        assert rule is not None
        entry = _as_matrices(binding, optimizer, rule, keys[inside], state[inside])
    if not count or not inside.all():
        entry["stored_keys"] = torch.from_numpy(keys[~inside])
        entry["stored_state"] = torch.from_numpy(state[~inside])
    return entry


def _untouched(binding: ParameterBinding, optimizer: TorchOptimizer) -> Entry:
    """What the optimizer has itself, before its first step on the table."""
    if isinstance(entry := optimizer.state.get(binding.parameter), _LiveEntry):
        return {}  # a rollback has given the table its earlier optimizer
    if entry and isinstance(binding, SparseBinding):
        binding.extent.check_fits(binding.parameter.numel(), 1)
    items = (entry or {}).items()
    return {name: each.contiguous() if torch.is_tensor(each) else each for name, each in items}


def _as_matrices(
    binding: ParameterBinding,
    optimizer: TorchOptimizer,
    rule: Optimizer,
    keys: Keys,
    stored: Values,
) -> Entry:
    count, parameter = _matrix_rows(binding), binding.parameter
    if isinstance(binding, SparseBinding):
        binding.extent.check_fits(count, stored.shape[1])
    start = rule.initial_accumulator if isinstance(rule, Adagrad) else 0
    state = np.full((count, stored.shape[1]), start, np.float32)
    state[keys] = stored
    dim, entry = _whole_rows.value_floats(binding.table), {}
    for place, name in enumerate(_names(rule)):
        flat = state[:, place * dim : (place + 1) * dim].reshape(-1)[: parameter.numel()]
        tensor = torch.from_numpy(flat.copy()).view(parameter.shape)
        entry[name] = tensor.to(parameter.device, parameter.dtype)
    steps = binding.steps
    if isinstance(rule, Adam):
        # Each row has counted its own steps, as the two corrections 1 - beta ** steps.
        steps = max(steps, _steps_of(float(state[:, -1].max()), rule.betas[1]))
        if isinstance(binding, SparseBinding):
            entry["corrections"] = torch.from_numpy(state[:, -2:].copy())
    if isinstance(rule, SGD):
        return entry
    is_sparse_adam = isinstance(optimizer, torch.optim.SparseAdam)
    return {"step": steps if is_sparse_adam else torch.tensor(float(steps)), **entry}


def _steps_of(correction: float, beta: float) -> int:
    """Once the correction has reached 1, any larger count has the same effect."""
    remainder = max(1 - correction, 2.0**-25)
    return round(math.log(remainder) / math.log(beta)) if 0 < beta < 1 else int(correction > 0)


# ---- Loading ----


def _set_aside(optimizer: TorchOptimizer, state: dict[str, Any]) -> None:
    """PyTorch would keep these entries, and cast their keys to the parameter's type."""
    state["state"] = dict(state["state"])
    bound = _bound(optimizer, state["param_groups"])
    _loading[optimizer] = {binding: state["state"].pop(number, {}) for binding, _, number in bound}


def _load(optimizer: TorchOptimizer) -> None:
    entries = _loading.pop(optimizer, {})
    _flush(optimizer)
    for binding, group, _ in _bound(optimizer, optimizer.param_groups):
        entry = entries.get(binding, {})
        if entry.get("omitted"):
            _show_state(optimizer, binding)
        if entry.get("omitted") or (binding.has_own_optimizer and "stored_state" not in entry):
            continue
        if not entry and _is_left_alone(binding):
            continue
        if (rule := _rule(binding, optimizer, group)) is not None:
            binding.follow(optimizer, rule, float(group["lr"]))
        _write(binding, rule, entry)
        _show_state(optimizer, binding)
    _flush(optimizer)


def take_entry(optimizer: TorchOptimizer, binding: ParameterBinding, *, is_first: bool) -> None:
    """Before a step, gives the table what the program has done to optimizer.state."""
    entry = optimizer.state.get(binding.parameter, {})
    if isinstance(entry, _LiveEntry) and entry.binding is binding:
        entry.write_back()
        return
    if is_first:
        # It holds the state of any steps that were taken before the table was made.
        has_stepped = entry.get("step") or entry.get("momentum_buffer") is not None
        if has_stepped and not binding.was_trained:
            _write(binding, binding.rule, entry)
    elif _names(binding.rule):
        _overwrite(binding, entry)
    _show_state(optimizer, binding)


def _show_state(optimizer: TorchOptimizer, binding: ParameterBinding) -> None:
    optimizer.state.pop(binding.parameter, None)
    if _names(binding.rule):
        optimizer.state[binding.parameter] = _LiveEntry(optimizer, binding)


def _overwrite(binding: ParameterBinding, entry: Entry) -> None:
    if not binding.training.is_alone:
        raise InvalidError(
            f"optimizer.state was changed for table {binding.table.name!r}, which would undo the "
            "other trainers' work: have one call load_state_dict() between two comm.barrier()"
        )
    _write(binding, binding.rule, {"step": 0, **entry})


class _LiveEntry(MutableMapping[str, Any]):
    """What optimizer.state has for a table's parameter. It is fetched when the program looks."""

    def __init__(self, optimizer: TorchOptimizer, binding: ParameterBinding) -> None:
        self.binding = binding
        self._optimizer = weakref.ref(optimizer)
        self._entry: Entry | None = None
        self._shadow: Entry = {}

    def _fetched(self) -> Entry:
        if self._entry is None:
            optimizer, binding = self._optimizer(), self.binding
            groups = () if optimizer is None else _bound(optimizer, optimizer.param_groups)
            group = next((group for each, group, _ in groups if each is binding), None)
            if optimizer is None or group is None:
                raise InvalidError(f"the state of table {binding.table.name!r} is out of reach")
            binding.session.flush()
            self._entry = _read(binding, optimizer, group)
            self._shadow = copy.deepcopy(self._entry)
        return self._entry

    def _listed(self) -> Entry:
        """Code that moves every entry to a device finds none if they cannot be fetched."""
        binding = self.binding
        is_large = isinstance(binding, SparseBinding) and not binding.extent.is_closed
        is_geo = binding.session.options.mode == lib.CORF_GEO
        is_out_of_reach = is_large or is_geo or binding.is_omitted or not binding.is_live
        return {} if is_out_of_reach else self._fetched()

    def write_back(self) -> None:
        entry, shadow, self._entry, self._shadow = self._entry, self._shadow, None, {}
        if entry is not None and not _are_equal(entry, shadow):
            _overwrite(self.binding, entry)

    def __getitem__(self, name: str) -> Any:
        return self._fetched()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._fetched()[name] = value

    def __delitem__(self, name: str) -> None:
        del self._fetched()[name]

    def clear(self) -> None:
        self._entry, self._shadow = {}, {"step": None}

    def __iter__(self) -> Iterator[str]:
        return iter(self._listed())

    def __len__(self) -> int:
        return len(self._listed())

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy is a plain dictionary."""
        return dict, ({} if self.binding.is_omitted else self._fetched(),)


def _are_equal(first: Entry, second: Entry) -> bool:
    return first.keys() == second.keys() and all(
        torch.equal(torch.as_tensor(first[name]).cpu(), torch.as_tensor(second[name]).cpu())
        for name in first
    )


def _write(binding: ParameterBinding, rule: Optimizer | None, entry: Entry) -> None:
    """Rows of which the entry says nothing start afresh. Values and click counts stay."""
    table, floats = binding.table, binding.state_floats()
    binding.steps = int(entry.get("step", binding.steps))
    if not floats:
        return
    _refuse_geo(binding)
    keys, state = _from_entry(binding, rule, entry)

    def write() -> None:
        stored_keys, stored = _whole_rows.read(table)
        dim, others = _whole_rows.value_floats(table), ~np.isin(stored_keys, keys)
        _whole_rows.write(table, stored_keys[others], stored[others, :dim], lib.CORF_VALUES_ONLY)
        if isinstance(binding, SparseBinding):
            counts = [binding.table.pull_clicks(keys)] if table._definition.clicks else []
            rows = np.hstack([binding.table.pull(keys), state, *counts])
        else:
            assert isinstance(binding, DenseBinding)
            rows = np.hstack(
                [_whole_rows.as_blocks(binding.table, binding.table.pull())[keys], state]
            )
        # A pull may have rounded the values on their way.
        rows[np.isin(keys, stored_keys), :dim] = stored[_places(stored_keys, keys), :dim]
        _whole_rows.write(table, keys, rows, lib.CORF_WHOLE_ROWS)

    binding.write_loaded(write, torch.from_numpy(keys), torch.from_numpy(state))


def _places(ascending: Keys, keys: Keys) -> Any:
    """Of those of the keys that are there."""
    return np.searchsorted(ascending, keys[np.isin(keys, ascending)])


def _from_entry(
    binding: ParameterBinding, rule: Optimizer | None, entry: Entry
) -> tuple[Keys, Values]:
    floats, name = binding.state_floats(), binding.table.name
    keys = as_keys(entry.get("stored_keys", []))
    state = entry.get("stored_state", torch.empty(0, floats)).float().numpy(force=True)
    if state.shape != (len(keys), floats):
        raise InvalidError(f"the state that is loaded is not that of table {name!r}'s optimizer")
    names, count = _names(rule), _matrix_rows(binding)
    if not count or all(entry.get(each) is None for each in names):
        return keys, state
    columns = [_as_rows(binding, entry[each]) for each in names]
    if isinstance(rule, Adam):
        same = [[1 - beta ** int(entry["step"]) for beta in rule.betas]]
        corrections = entry.get("corrections", torch.tensor(same).expand(count, 2))
        columns.append(corrections.float().numpy(force=True))
    return np.append(keys, np.arange(count)), np.vstack([state, np.hstack(columns)])


def _as_rows(binding: ParameterBinding, tensor: torch.Tensor) -> Values:
    tensor = tensor.to_dense()  # SGD's momentum is sparse if the gradients were
    if isinstance(binding, DenseBinding):
        return _whole_rows.as_blocks(binding.table, tensor)
    shape = tuple(binding.parameter.shape)
    return as_values(tensor, shape, "optimizer state", binding.table.name)
