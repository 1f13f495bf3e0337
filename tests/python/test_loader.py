import multiprocessing
import random

import numpy as np
import pytest
import torch
from support import MODES, PATIENCE, in_processes, wait_until

import corf
import corf.torch
from corf._library import ffi

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


def epoch_of(loader):
    return [batch.tolist() for batch in loader]


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"drop_last": True}])
def test_batches_are_pytorchs(comm, options):
    loader = corf.torch.DataLoader(comm, range(23), 5, **options)
    expected = torch.utils.data.DataLoader(range(23), 5, **options)
    assert (len(loader), epoch_of(loader)) == (len(expected), epoch_of(expected))


def test_items_may_be_batches_or_collated_by_the_user(comm):
    assert epoch_of(corf.torch.DataLoader(comm, np.eye(2), None)) == [[1, 0], [0, 1]]
    assert list(corf.torch.DataLoader(comm, "abc", 2, collate_fn="".join)) == ["ab", "c"]
    assert list(corf.torch.DataLoader(comm, [], 2, shuffle=True)) == []


class Noisy:
    offset = 0

    def __len__(self):
        return 30

    def __getitem__(self, index):
        noise = random.random(), np.random.rand(), torch.rand(()).item()
        return torch.tensor([index + self.offset, *noise])


def test_an_epoch_depends_only_on_the_seed_and_its_number(start_cluster):
    def epochs(**options):
        with start_cluster().communicator("sync", batches_per_step=2) as comm:
            loader = corf.torch.DataLoader(comm, Noisy(), 4, shuffle=True, **options)
            return torch.stack([torch.cat(list(loader)) for _ in range(2)])

    state = torch.get_rng_state()
    first, second = alone = epochs()
    assert torch.equal(torch.get_rng_state(), state)
    assert sorted(first[:, 0].tolist()) == sorted(second[:, 0].tolist()) == list(range(30))
    assert not torch.equal(first[:, 0], second[:, 0])
    assert torch.equal(epochs(num_workers=2, persistent_workers=True), alone)
    assert not torch.equal(epochs(seed=1), alone)


def test_a_worker_can_prepare_its_dataset(comm):
    def prepare(_):
        torch.utils.data.get_worker_info().dataset.offset += 100

    loader = corf.torch.DataLoader(comm, Noisy(), 30, num_workers=1, worker_init_fn=prepare)
    assert torch.cat(list(loader))[0, 0] == 100


@pytest.mark.parametrize("mode", MODES)
def test_workers_read_ahead_and_read_nothing_twice(cluster, mode):
    reads = torch.zeros(40).share_memory_()

    def read(samples):
        reads[samples] += 1
        return samples[0]

    with cluster.communicator(mode, batches_per_step=2) as comm:
        loader = corf.torch.DataLoader(comm, range(40), num_workers=2, collate_fn=read)
        for sample in loader:
            assert sample == loader.batch
            if sample == 20:
                wait_until(lambda: reads[21])
    assert reads.tolist() == [1] * 40


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("mode", ["sync", "async"])
def test_prefetch_sees_each_batch_ahead_and_nothing_is_read_twice(cluster, mode, workers):
    reads, named = torch.zeros(20).share_memory_(), []

    def read(samples):
        reads[samples] += 1
        return samples[0]

    with cluster.communicator(mode, batches_per_step=1) as comm:
        options = {"collate_fn": read, "prefetch": lambda each: named.append(each) or {}}
        loader = corf.torch.DataLoader(comm, range(20), num_workers=workers, **options)
        leads = [len(named) - 1 - sample for sample in loader]
    assert (named, reads.tolist()) == (list(range(20)), [1] * 20)
    assert min(leads[1:17]) >= 3


def test_prefetch_names_the_very_keys_that_are_pulled(comm, monkeypatch):
    model = torch.nn.ModuleDict(
        {
            "rows": torch.nn.Embedding(9, 2, padding_idx=0),
            "bags": torch.nn.EmbeddingBag(9, 2, padding_idx=0),
            "maxima": torch.nn.EmbeddingBag(9, 2, mode="max"),
            "named": corf.torch.Embedding(comm, "named", 2, padding_key=0),
            "fields": corf.torch.EmbeddingCollection(comm, ["a", "b"], 2),
        }
    )
    modules, hinted, pulled = corf.torch.convert(comm, model).values(), [], []
    add, prefetch = corf.torch._calls.Call.add, comm.prefetch

    def note_pull(call, table, owner, keys, count, *rest):
        pulled.append((table.name, list(ffi.cast("int64_t *", keys)[0:count])))
        add(call, table, owner, keys, count, *rest)

    def note_hint(tables):
        hinted.extend((table.name, keys.tolist()) for table, keys in tables.items())
        prefetch(tables)

    monkeypatch.setattr(corf.torch._calls.Call, "add", note_pull)
    monkeypatch.setattr(comm, "prefetch", note_hint)
    data = torch.arange(24).view(12, 2) * 5 % 9
    for keys in corf.torch.DataLoader(comm, data, 3, prefetch=lambda x: dict.fromkeys(modules, x)):
        with torch.no_grad():
            torch.cat([module(keys).flatten() for module in modules])
        model["named"].table.push([1], [[1, 1]])
    assert (len(pulled), hinted) == (24, pulled)


@pytest.mark.parametrize("bad", [None, 0.5])
def test_a_batch_whose_keys_cannot_be_named_fails_in_its_turn(comm, bad):
    table = comm.sparse_table("t", 1)
    keys = [0, 1, 2, 3, bad, 5]
    loader = corf.torch.DataLoader(comm, range(6), prefetch=lambda at: {table: [+keys[at]]})
    with pytest.raises(TypeError if bad is None else corf.InvalidError):
        list(loader)
    assert (loader.batch, comm.global_step) == (4, 4)


def test_prefetch_may_name_a_compiled_module(comm, monkeypatch):
    embedding, hinted = corf.torch.Embedding(comm, "e", 1), []
    compiled = torch.compile(embedding, backend="eager")
    monkeypatch.setattr(comm, "prefetch", hinted.extend)
    for keys in corf.torch.DataLoader(comm, range(2), prefetch=lambda keys: {compiled: keys}):
        embedding(keys).sum().backward()
    assert hinted == [embedding.table] * 2


def test_a_bad_batch_that_is_read_ahead_fails_in_its_turn(comm):
    def read(samples):
        return 1 / (samples[0] - 4)

    loader = corf.torch.DataLoader(comm, range(9), collate_fn=read, prefetch=lambda _: {})
    with pytest.raises(ZeroDivisionError):
        list(loader)
    assert (loader.batch, comm.global_step) == (4, 4)
    for prefetch, message in [
        (lambda keys: keys, "must return"),
        (lambda keys: {torch.nn.Embedding(9, 1): keys}, "not this Embedding"),
        (2, "prefetch_factor"),
    ]:
        with pytest.raises(corf.InvalidError, match=message):
            list(corf.torch.DataLoader(comm, range(9), prefetch=prefetch))


def test_leaving_early_ends_the_workers_and_gives_the_batch_back(comm):
    loader = corf.torch.DataLoader(comm, range(6), num_workers=2)
    for batch in loader:
        if batch == 3:
            break
    wait_until(lambda: not multiprocessing.active_children())
    loader.set_epoch(0)
    assert epoch_of(loader) == [[3], [4], [5]]
    for _ in loader:
        loader.stop()
    assert (loader.epoch, loader.batch) == (1, 0)


def test_two_loaders_cannot_both_have_an_epoch(comm):
    train, other = (corf.torch.DataLoader(comm, range(5)) for _ in range(2))
    train.set_epoch(0)
    assert (len(list(train)), len(list(other))) == (5, 5)
    train.set_epoch(1)
    with pytest.raises(corf.InvalidError, match=r"epoch 1 would have no batches.*set_epoch"):
        list(train)
    assert (len(list(train)), train.epoch) == (5, 2)


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_validating_through_the_loader_is_noticed(comm):
    embedding = corf.torch.Embedding(comm, "e", 1)
    loader = corf.torch.DataLoader(comm, range(4), 2)
    for context in (torch.no_grad, torch.inference_mode):
        with context(), pytest.raises(corf.InvalidError, match=r"validate with torch\.utils"):
            list(loader)
    for keys in loader:
        embedding(keys).sum().backward()
    assert (loader.epoch, comm.global_step) == (0, 2)
    with pytest.warns(RuntimeWarning, match="trained nothing"):
        list(map(torch.no_grad()(embedding.forward), loader))


@pytest.mark.parametrize("odd", [{"seed": 1}, {"shuffle": False}, {"dataset": range(7)}])
def test_trainers_must_agree_on_the_order(cluster, odd):
    usual = {"dataset": range(8), "batch_size": 2, "shuffle": True}
    with cluster.communicator("sync", batches_per_step=2) as first:
        loader = corf.torch.DataLoader(first, **usual)
        batches = iter(loader)
        seen = next(batches).tolist()
        with cluster.communicator("sync", batches_per_step=2) as second:
            with pytest.raises(corf.ConflictError, match="8 samples in batches of 2, shuffled"):
                next(iter(corf.torch.DataLoader(second, **usual | odd)))
            with pytest.raises(corf.ConflictError, match=r"asks for 3.*without a batch loop"):
                next(second.batches(3, epoch=0))
        assert sorted(seen + torch.cat(list(batches)).tolist()) == list(range(8))
        assert len(list(corf.torch.DataLoader(first, **usual | odd))) == 4
        assert len(first.state) == 1


def test_pytorchs_own_loader_is_refused_with_advice(comm):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(comm.batches(4))

    plain = torch.utils.data.DataLoader
    for make in (
        lambda: plain(range(4), sampler=comm.batches(4)),
        lambda: plain(range(4), None, sampler=comm.batches(4), num_workers=1),
        lambda: plain(range(4), batch_sampler=([i] for i in comm.batches(4))),
        lambda: plain(Stream(), 2),
    ):
        with pytest.raises(corf.InvalidError, match=r"corf\.torch\.DataLoader"):
            next(iter(make()))
    with pytest.raises(corf.InvalidError, match="shuffle="):
        corf.torch.DataLoader(comm, range(4), sampler=range(4))
    with pytest.raises(corf.InvalidError, match="indexing"):
        corf.torch.DataLoader(comm, Stream())


class WideAndDeep(torch.nn.Module):
    def __init__(self, comm):
        super().__init__()
        options = {"optimizer": corf.Adagrad(0.05), "init": corf.Normal(0, 0.1)}
        self.wide = corf.torch.EmbeddingBag(comm, "wide", 1, mode="sum", **options)
        self.deep = corf.torch.Embedding(comm, "deep", 8, **options)
        self.layers = torch.nn.Sequential(
            torch.nn.Linear(6 * 8, 16),
            torch.nn.BatchNorm1d(16),
            torch.nn.ReLU(),
            torch.nn.Dropout(0.1),
            torch.nn.Linear(16, 1),
        )

    def forward(self, keys):
        # One table is looked up six times, so its pushes must be summed in a fixed order.
        deep = torch.cat([self.deep(column) for column in keys.T], 1)
        return (self.wide(keys) + self.layers(deep)).squeeze(1)


def train_wide_and_deep(rank, address, workers, turnover):
    torch.manual_seed(0)
    keys = torch.randint(100, (1500, 6))
    labels = (keys[:, 0] % 2).float()
    data = torch.utils.data.TensorDataset(keys, labels)
    options = {"num_workers": workers, "multiprocessing_context": "fork"} if workers else {}
    if turnover and rank == 2:
        wait_until(lambda: corf.job_status(address)["departed"])
    with corf.Communicator(
        address, "sync", rank=rank, batches_per_step=5, timeout=PATIENCE
    ) as comm:
        torch.manual_seed(rank)
        model = WideAndDeep(comm)
        corf.torch.share(comm, model, corf.Adam(0.01))
        loader = corf.torch.DataLoader(comm, data, 32, shuffle=True, **options)
        trained = 0
        for _ in range(3):
            for x, y in loader:
                torch.manual_seed(loader.batch_seed)
                torch.nn.functional.binary_cross_entropy_with_logits(model(x), y).backward()
                if turnover and rank == 1 and trained == 3:
                    return trained, None
                if turnover and rank == 0 and (loader.epoch, loader.batch) == (1, 20):
                    wait_until(lambda: len(corf.job_status(address)["trainers"]) == 2)
                trained += 1
        assert ((model.eval()(keys) > 0) == labels).float().mean() > 0.9
        rows = [module.table.pull(range(100)) for module in (model.wide, model.deep)]
        values = rows + [value.numpy() for value in model.state_dict().values()]
        return trained, b"".join(value.tobytes() for value in values)


def test_wide_and_deep_ends_with_the_same_bits_on_any_cluster(start_cluster):
    outcomes = set()
    for trainers, servers, workers, turnover in (
        (1, 1, 0, False),
        (1, 3, 2, False),
        (2, 1, 2, False),
        (5, 3, 1, False),
        (2, 1, 2, True),  # one of the two leaves, and then a third joins
    ):
        address = start_cluster(servers=servers, trainers=trainers).address
        results = in_processes(trainers + turnover, train_wide_and_deep, address, workers, turnover)
        trained, bits = zip(*results, strict=True)
        redone = sum(trained) - 3 * 47  # what a leaver gave to a step that had not committed
        assert 0 <= redone <= 3 * turnover
        assert min(trained) > 0
        outcomes |= set(bits) - {None}
    assert len(outcomes) == 1
