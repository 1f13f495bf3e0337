"""EmbeddingCollection, against the modules that it stands for."""

import copy

import pytest
import torch
from test_embeddings import pulls  # noqa: F401
from torch import nn
from torch.testing import assert_close

import corf
import corf.torch
from corf.torch import EmbeddingCollection

NAMES = ["items", "user.id", "keys"]
KEYS = torch.tensor([[1, 2**62, 0], [1, -7, 4], [3, 0, 4], [0, 5, 5]])


def train(comm, look_up):
    rows = look_up()
    rows.backward(torch.randn(rows.shape, generator=torch.Generator().manual_seed(0)))
    comm.step()
    return rows.detach(), look_up().detach()


@pytest.mark.parametrize(
    ("options", "keys"),
    [
        ({}, KEYS),
        ({}, KEYS[:0]),
        ({}, KEYS[0]),
        ({}, KEYS.T[:, 1:].T.int()),
        ({}, KEYS.view(2, 2, 3)),
        ({"defer": False}, KEYS),
        ({"padding_key": 0}, KEYS),
        ({"mode": "mean", "padding_key": 0}, KEYS.view(2, 3, 2)),
    ],
)
def test_it_has_the_bits_of_a_module_for_each_field(comm, options, keys):
    options = {"optimizer": corf.Adagrad(0.1), "seed": 1, **options}
    kind = corf.torch.EmbeddingBag if "mode" in options else corf.torch.Embedding
    axis = 1 if "mode" in options else keys.ndim - 1
    collection = EmbeddingCollection(comm, NAMES, 5, **options)
    modules = [kind(comm, f"other {name}", 5, **options) for name in NAMES]

    def one_by_one():
        columns = zip(modules, keys.unbind(axis), strict=True)
        return torch.stack([module(column) for module, column in columns], axis)

    found = train(comm, lambda: collection(keys))
    assert_close(found, train(comm, one_by_one), atol=0, rtol=0)
    assert not keys.numel() or not torch.equal(*found)


def test_fields_have_widths_and_bags_of_their_own(comm, pulls):  # noqa: F811
    ones = {"init": corf.Constant(1), "optimizer": corf.Sum()}
    first = EmbeddingCollection(comm, {"a": 1, "b": {"dim": 2, "mode": "sum"}, "c": 3}, **ones)
    second = EmbeddingCollection(
        comm, ["a", "b", "c"], {"a": 1, "b": 2, "c": 3}, mode={"b": "sum"}, **ones
    )
    bags = torch.tensor([7, 7, 8]), torch.tensor([0, 2])
    rows = first({"a": KEYS[:1, 0], "b": (*bags, torch.tensor([1.0, 2, 4])), "c": bags})
    assert {name: each.tolist() for name, each in rows.items()} == {
        "a": [[1]],
        "b": [[3, 3], [4, 4]],
        "c": [[1, 1, 1]] * 2,
    }
    assert pulls == [3]
    rows["b"].sum().backward()
    comm.step()
    assert second({"b": torch.tensor([[7, 8]])})["b"].tolist() == [[9, 9]]
    assert [table.size() for table in second.tables.values()] == [0, 2, 0]


def test_fields_of_one_name_take_one_step_and_a_frozen_field_none(cluster):
    with cluster.communicator("async") as comm:
        options = {"optimizer": corf.Adagrad(1), "init": None, "freeze": {"b": True}}
        collection = EmbeddingCollection(comm, ["a", "b", "a"], 1, **options)
        for _ in range(2):
            collection([[1, 1, 1]]).sum().backward()
        comm.step()
        opened = EmbeddingCollection.open(comm, ["a", "b"])
        assert opened([[1, 1]]).flatten().tolist() == [-1, 0]


def network(comm):
    torch.manual_seed(0)
    model = nn.Sequential(EmbeddingCollection(comm, NAMES, 2), nn.Flatten(), nn.Linear(6, 1))
    corf.torch.convert(comm, model)
    return model, torch.optim.Adam(model.parameters(), 0.1)


def take_step(model, optimizer):
    optimizer.zero_grad()
    model(KEYS).square().sum().backward()
    optimizer.step()


def test_its_state_and_its_copies_are_whole(comm, start_cluster):
    first = network(comm)
    take_step(*first)
    with start_cluster().communicator() as other:
        second = network(other)
        for source, target in zip(first, second, strict=True):
            target.load_state_dict(copy.deepcopy(source.state_dict()))
        for pair in (first, second):
            take_step(*pair)
        assert_close(second[0](KEYS), first[0](KEYS))
    expected = first[0](KEYS + 1).detach()
    copies = corf.torch.to_torch(first[0]), copy.deepcopy(first[0])
    comm.stop()
    assert_close([each(KEYS + 1) for each in copies], [expected] * 2)
    assert_close(torch.export.export(copies[0], (KEYS,)).module()(KEYS + 1), expected)


def test_a_state_gives_each_field_its_own_rows_or_none(comm, start_cluster):
    trained = EmbeddingCollection(comm, NAMES, 2)
    train(comm, lambda: trained({"items": KEYS[0]})["items"])
    state, keys = trained.state_dict(), dict.fromkeys(NAMES, KEYS[0])
    with start_cluster().communicator() as other:
        reordered = EmbeddingCollection(other, NAMES[::-1], 2)
        reordered.load_state_dict(state)
        assert {name: reordered[name].table.size() for name in reordered} == {
            "items": 3,
            "user.id": 0,
            "keys": 0,
        }
        assert_close(reordered(keys), trained(keys))
        with pytest.raises(RuntimeError, match="field_shop"):
            EmbeddingCollection(other, ["shop", *NAMES[1:]], 2).load_state_dict(state)


def test_bad_input_is_named(comm):
    for message, arguments, options in [
        ("list of its tables' names", ("ab", 2), {}),
        ("list of its tables' names", ([], 2), {}),
        ("sorted", ({"a", "b"}, 2), {}),
        ("'b' has no width", (["a", "b"], {"a": 2}), {}),
        ("mode= names 'c'", (["a", "b"], 2), {"mode": {"c": "sum"}}),
    ]:
        with pytest.raises(corf.InvalidError, match=message):
            EmbeddingCollection(comm, *arguments, **options)
    assert not comm.has_table("a")
    collection = EmbeddingCollection(comm, ["a", "b"], 2)
    with pytest.raises(corf.InvalidError, match=r"\[batch, 2\], not \[4, 3\]"):
        collection(KEYS)
    with pytest.raises(corf.InvalidError, match="must be integers"):
        collection(torch.ones(1, 2))
    with pytest.raises(corf.NotFoundError, match="no field 'c'"):
        collection({"c": KEYS})
    with pytest.raises(corf.InvalidError, match="mapping of keys by name"):
        EmbeddingCollection(comm, {"a": 2, "c": 3})(KEYS[:, :2])


def test_a_field_that_was_frozen_for_the_lookup_gets_no_gradient(comm):
    collection = EmbeddingCollection(comm, NAMES, 2, freeze={"keys": True})
    rows = collection(KEYS)
    collection.requires_grad_(True)
    rows.sum().backward()
    assert [collection[name].weight.grad is None for name in NAMES] == [False, False, True]


def test_a_fields_hooks_are_called(comm):
    collection = EmbeddingCollection(comm, NAMES, 2, init=corf.Constant(1))
    collection["keys"].register_forward_hook(lambda _, __, rows: rows * 2)
    assert collection(KEYS)[0, :, 0].tolist() == [1, 1, 2]
