"""torch.compile(fullgraph=True) on Corf's modules and on converted ones."""

import copy

import pytest
import torch
from test_convert import KEYS, assert_same, network, sgd, train
from test_embeddings import FLAT, assert_same_training, pulls, twins  # noqa: F401
from torch import nn
from torch.testing import assert_close

from corf.torch import convert


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.manual_seed(0)
    torch.compiler.reset()


def compiled(function, **options):
    return torch.compile(function, **{"backend": "aot_eager", "fullgraph": True, **options})


def test_corfs_modules_train_the_same_in_one_round_trip(comm, pulls):  # noqa: F811
    pairs = [
        twins(comm, "rows", padding=3),
        twins(comm, "means", "EmbeddingBag", 3, include_last_offset=True),
        twins(comm, "sums", "EmbeddingBag", mode="sum"),
    ]
    offsets, weights = torch.tensor([0, 2, 2, 8]), torch.rand(4, 2, requires_grad=True)

    def model(modules):
        rows, means, sums = modules
        results = [
            rows(FLAT + 1).tanh(),
            means(FLAT, offsets),
            sums(FLAT.view(4, 2), None, weights),
        ]
        return torch.cat([*results, rows(FLAT) + rows(FLAT)])

    ours = compiled(model)
    assert_same_training(comm, pairs, lambda m: ours(m) if m[0] is pairs[0][0] else model(m))
    assert pulls == [5]


def test_a_lookup_does_not_move_past_what_it_depends_on(comm, pulls):  # noqa: F811
    def model(modules):
        keys = FLAT.clone()
        first = modules[0](keys)
        second = modules[0](first.argmax(1))
        changed = keys * 1
        changed.add_(1)
        third = modules[0](changed)
        with torch.no_grad():
            fourth = modules[0](FLAT)
        return torch.cat([first, second, third, fourth, modules[0](FLAT + 2)])

    pairs, ours = [twins(comm, "e")], compiled(model)
    assert_same_training(comm, pairs, lambda m: ours(m) if m[0] is pairs[0][0] else model(m))
    assert pulls == [1] * 5


def test_random_keys_are_drawn_in_the_programs_order(comm, pulls):  # noqa: F811
    def model(modules):
        first = modules[0](FLAT) + modules[0](torch.randint(8, (8,)))
        return nn.functional.dropout(first) * modules[0](torch.randint(8, (8,)))

    def seeded(modules):
        torch.manual_seed(1)
        return ours(modules) if modules[0] is pairs[0][0] else model(modules)

    pairs, ours = [twins(comm, "e")], compiled(model)
    assert_same_training(comm, pairs, seeded)
    assert pulls == [2, 1]


class Uses(nn.Embedding):
    def forward(self, keys):
        weight = self.weight
        rows = super().forward(keys) + weight[keys] + weight[1:].mean(0) / weight.size(0)
        scores = nn.functional.linear(rows, weight) + rows @ weight.T + rows @ (weight * 2).t()
        return scores / 20


def test_a_converted_weight_can_be_used_as_a_whole(comm):
    plain = Uses(8, 3, padding_idx=2, scale_grad_by_freq=True)
    model = convert(comm, copy.deepcopy(plain))
    train(compiled(model), sgd(model))
    train(plain, sgd(plain))
    assert_same(model, plain)
    with pytest.raises(Exception, match="cannot write to a table's parameter"), torch.no_grad():
        compiled(lambda: model.weight[0].zero_())()


def test_one_graph_serves_other_tables_and_batch_sizes(comm):
    graphs = []

    def backend(graph, _):
        graphs.append(graph)
        return graph

    for number in range(3):
        plain, model = network(number), convert(comm, network(number), prefix=str(number))
        for size in (4, 5):
            train(
                compiled(model, backend=backend, dynamic=True),
                sgd(model),
                keys=KEYS.repeat(size, 1),
            )
            train(plain, sgd(plain), keys=KEYS.repeat(size, 1))
        assert_same(model, plain)
    assert len(graphs) == 1


def test_compiled_code_follows_freezing_casts_hooks_and_the_stop(comm):
    plain, model = nn.Embedding(8, 3), nn.Embedding(8, 3)
    model.load_state_dict(plain.state_dict())
    pairs = (plain, plain), (convert(comm, model), compiled(model))
    for change in (
        lambda each: each.requires_grad_(False),
        lambda each: each.double().requires_grad_(True),
        lambda each: each.weight.register_hook(lambda gradient: gradient * 2),
        lambda _: comm.stop(),
    ):
        seen = []
        for module, forward in pairs:
            change(module)
            seen.append([rows := forward(KEYS), rows.requires_grad])
            if rows.requires_grad:
                seen[-1] += [torch.autograd.grad(rows.square().sum(), module.weight)[0].to_dense()]
                assert module.weight.grad is None
        assert_close(*seen)


def test_a_compiled_client_sees_the_newest_layers(cluster, comm):
    model = convert(comm, network())
    with cluster.communicator(role="client") as client:
        served = compiled(convert(client, network(1)), fullgraph=False, backend="eager")
        train(model, sgd(model))
        with torch.no_grad():
            assert_close(served(KEYS), model(KEYS))
