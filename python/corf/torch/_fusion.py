"""Fuses the lookups in a graph that torch.compile has traced, so that they share a round trip.

A lookup joins the one before it if its keys can be computed by then. The graph is still as the
program wrote it, with its writes in place and its changes of mode, so nothing is moved past a
change of mode, and nothing is moved that reads memory to which the graph writes. Random numbers are
drawn in the program's order.
"""

import sys
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node

from .._errors import InvalidError

_EXAMPLE = "example_value"  # in a node's meta: its result, as fake tensors


def watch_graph() -> None:
    """Has the graph that Dynamo is tracing come here before it goes to the backend."""
    tracing = sys.modules.get("torch._dynamo.symbolic_convert")
    tracer = getattr(getattr(tracing, "tls", None), "current_tx", None)
    if tracer is None:
        return
    if tracer.export:
        raise InvalidError("a table cannot be exported: use corf.torch.to_torch(model)")
    if _finish not in tracer.output.register_finalizer_fns:
        tracer.output.add_graph_finalizer(_finish)


def _finish(traced: GraphModule) -> None:
    graphs = [each for each in traced.modules() if isinstance(each, GraphModule)]
    nodes = [node for each in graphs for node in each.graph.nodes]
    written = {_memory(node) for node in nodes if getattr(node.meta.get(_EXAMPLE), "_version", 0)}
    if any(n.target is torch.ops.corf.matrix.default and _memory(n) in written for n in nodes):
        raise InvalidError("compiled code cannot write to a table's parameter: do that outside it")
    for each in graphs:
        _fuse(each.graph, written)
        each.recompile()


def _memory(node: Node) -> int | None:
    example = node.meta.get(_EXAMPLE)
    is_strided = isinstance(example, torch.Tensor) and example.layout is torch.strided
    return example.untyped_storage()._cdata if is_strided else None  # type: ignore[union-attr]


def _fuse(graph: Graph, written: set[int | None]) -> None:
    leader: Node | None = None
    later: dict[Node, None] = {}  # the leader and the nodes after it, in order
    for node in list(graph.nodes):
        if node.target is not torch.ops.corf.pull.default:
            later[node] = None
            if node.op.startswith("call") and node.meta.get(_EXAMPLE) is None:
                leader = None  # it is there for an effect, such as turning gradients off
        elif leader is None or (needed := _inputs_to_move(node, leader, later, written)) is None:
            leader, later = node, {node: None}
        else:
            for each in [each for each in later if each in needed]:
                leader.prepend(each)
                del later[each]
            _merge(node, leader)


def _inputs_to_move(
    lookup: Node, leader: Node, later: dict[Node, None], written: set[int | None]
) -> set[Node] | None:
    """What must come before the leader for the lookup to join it. None if that is not safe."""
    needed: set[Node] = set()
    unseen = list(lookup.all_input_nodes)
    while unseen:
        node = unseen.pop()
        if node is leader or (written and _memory(node) in written):
            return None
        if node in later and node not in needed:
            needed.add(node)
            unseen += node.all_input_nodes
    if any(map(_is_random, needed)) and any(map(_is_random, later.keys() - needed)):
        return None
    return needed


def _is_random(node: Node) -> bool:
    """The graph has Python's functions and methods, which share their names with operators."""
    name = str(getattr(node.target, "__name__", node.target)).partition(".")[0]
    operator: Any = getattr(torch.ops.aten, name, None)
    overloads = [getattr(operator, each) for each in getattr(operator, "overloads", list)()]
    is_seeded = any(torch.Tag.nondeterministic_seeded in each.tags for each in overloads)
    return node.op.startswith("call") and (is_seeded or "dropout" in name)


def _merge(lookup: Node, leader: Node) -> None:
    """Every argument of the operator is a list, and so is its result."""
    ours: Any = leader.args
    theirs: Any = lookup.args
    leader.args = tuple([*first, *second] for first, second in zip(ours, theirs, strict=True))
    leader.meta[_EXAMPLE] = [*leader.meta[_EXAMPLE], *lookup.meta[_EXAMPLE]]
    for item in list(lookup.users):
        item.args = leader, len(ours[0])
    lookup.graph.erase_node(lookup)
