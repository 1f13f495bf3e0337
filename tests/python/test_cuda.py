"""corf.torch's path for CUDA tensors, against its path for CPU tensors.

Each test runs on a GPU if there is one, and on the fake of tests/unit/cuda, where CPU tensors pass
for a GPU's.
"""

import contextlib
import copy
import dataclasses
import gc
import os
import warnings

import pytest
import torch
from support import ROOT, run

import corf
import corf.torch
from _corf_programs import NATIVE
from corf._library import ffi
from corf.torch import _cuda


@pytest.fixture(scope="module")
def fake_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("fake") / "libcorf-cuda-fake.so"
    sources = [*ROOT.glob("communicator/cuda/*.c"), *ROOT.glob("tests/unit/cuda/fake_*.c")]
    sources += [ROOT / "common" / "base" / name for name in ("assertion.c", "clock.c", "error.c")]
    flags = ["-shared", "-fPIC", "-ffp-contract=off", "-D_GNU_SOURCE"]
    flags += [f"-I{ROOT}", f"-I{ROOT}/include", f"-Wl,-rpath,{NATIVE}"]
    run("cc", *flags, *sources, f"{NATIVE}/libcorf.so.0", "-o", path)
    return ffi.dlopen(str(path), ffi.RTLD_NOW | ffi.RTLD_NODELETE)


class Spy:
    """The library, keeping the arguments of each call."""

    def __init__(self, library):
        self._library = library
        self._calls = []

    def __getattr__(self, name):
        def call(*arguments):
            self._calls.append((name, arguments))
            return getattr(self._library, name)(*arguments)

        return call

    def calls(self, name):
        return [arguments for called, arguments in self._calls if called == f"corf_cuda_{name}"]


@dataclasses.dataclass(frozen=True)
class FakeStream:
    cuda_stream: int = 0


@dataclasses.dataclass
class Gpu:
    device: str
    spy: Spy
    is_used: bool = True

    @contextlib.contextmanager
    def unused(self):
        self.is_used = False
        yield
        self.is_used = True

    def put(self, value):
        return value.to(self.device) if self.is_used and value is not None else value

    def keys(self, *keys):
        return torch.tensor(keys, device=self.device)


@pytest.fixture(params=["fake", "real"])
def gpu(request, monkeypatch):
    if request.param == "fake":
        gpu = Gpu("cpu", Spy(request.getfixturevalue("fake_library")))
        monkeypatch.setattr(_cuda, "_is_on_gpu", lambda data: gpu.is_used and torch.is_tensor(data))
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: FakeStream())
    elif os.path.exists(f"{NATIVE}/libcorf-cuda.so.0") and torch.cuda.is_available():
        gpu = Gpu("cuda", Spy(_cuda._library()))
    else:
        pytest.skip("no GPU, or no libcorf-cuda")
    monkeypatch.setattr(_cuda, "_library", lambda: gpu.spy)
    return gpu


def ones(comm, name="ones", **options):
    """Its rows count their pushes."""
    return corf.torch.Embedding(comm, name, 2, optimizer=corf.Sum(), init=None, **options)


def stored(module, *keys):
    return module.table.pull(list(keys))[:, 0].tolist()


KEYS = torch.randint(-3, 9, (60,), generator=torch.Generator().manual_seed(0))
STARTS = torch.tensor([0, 0, 1, 8, 8, 31, 60])
WEIGHTS = torch.linspace(-1, 2, 60)
EMBEDDING, BAG = corf.torch.Embedding, corf.torch.EmbeddingBag
LOOKUPS = {
    "strided": (EMBEDDING, {}, [KEYS.reshape(6, 10).t()]),
    "one key": (EMBEDDING, {"defer": False}, [KEYS[0]]),
    "no keys": (EMBEDDING, {}, [KEYS[:0]]),
    "padded int32": (EMBEDDING, {"padding_key": -1}, [KEYS.int()]),
    "uint64": (EMBEDDING, {}, [KEYS.view(torch.uint64)]),
    "rows as bags": (BAG, {"mode": "sum"}, [KEYS.reshape(4, 15)]),
    "no bags": (BAG, {}, [KEYS[:0], STARTS[:0]]),
    "mean": (BAG, {"padding_key": 2}, [KEYS, STARTS.int()]),
    "last offset": (BAG, {"include_last_offset": True}, [KEYS, STARTS]),
    "weights": (BAG, {"mode": "sum", "padding_key": 2}, [KEYS, STARTS, WEIGHTS]),
}


@pytest.mark.parametrize("case", LOOKUPS)
def test_a_lookup_leaves_the_table_with_the_bits_of_the_cpu_path(gpu, comm, case):
    kind, options, inputs = LOOKUPS[case]

    def train(name):
        module = kind(comm, name, 5, optimizer=corf.Adagrad(0.3), seed=1, **options)
        given = [gpu.put(each.clone()).requires_grad_(each is WEIGHTS) for each in inputs]
        results = []
        for step in range(3):
            result = module(*given)
            gradient = torch.randn(result.shape, generator=torch.Generator().manual_seed(step))
            results.append(result.detach().cpu().clone())
            result.backward(gpu.put(gradient))
            comm.step()
        table = torch.from_numpy(module.table.pull(KEYS))
        return table, module.table.size(), results, [each.grad for each in given]

    with gpu.unused():
        expected = train("by-cpu")
    found = train("by-gpu")
    assert len(gpu.spy.calls("push_sparse")) == 3
    assert torch.equal(found[0], expected[0])
    assert found[1] == expected[1]
    # PyTorch may fuse a weight's multiplication with the addition.
    exactly = {} if kind is BAG and options != {"mode": "sum"} else {"rtol": 0, "atol": 0}
    torch.testing.assert_close(found[2:], expected[2:], check_device=False, **exactly)


@pytest.mark.parametrize("case", LOOKUPS)
def test_a_gradient_that_is_looked_at_is_that_of_the_cpu_path(gpu, comm, case):
    kind, options, inputs = LOOKUPS[case]

    def train(name):
        module = kind(comm, name, 5, optimizer=corf.SGD(1), seed=1, **options)
        for _ in range(2):
            module(*map(gpu.put, inputs)).square().sum().backward()
        norm = torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
        comm.step()
        return norm, module.table.size(), module.table.pull(KEYS)

    with gpu.unused():
        expected = train("by-cpu")
    torch.testing.assert_close(train("by-gpu"), expected, check_device=False)


def test_a_converted_model_trains_as_the_plain_one(gpu, comm):
    torch.manual_seed(0)
    plain = gpu.put(
        torch.nn.Sequential(torch.nn.Embedding(12, 4, padding_idx=3), torch.nn.Linear(4, 12))
    )
    converted = corf.torch.convert(comm, copy.deepcopy(plain))
    keys = gpu.put(KEYS + 3)
    for model in (plain, converted):
        optimizer = torch.optim.Adagrad(model.parameters(), 0.1)
        for _ in range(3):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(keys), keys).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
    assert len(gpu.spy.calls("push_sparse")) == 3
    torch.testing.assert_close(converted.state_dict(), plain.state_dict())
    with pytest.raises(IndexError, match="has 12 rows"):
        converted(gpu.keys(12))


def test_gradients_that_a_cuda_graph_replays_are_trained(gpu, comm, monkeypatch):
    layer = gpu.put(torch.nn.Linear(1, 1, bias=False))
    layer.weight.data.zero_()
    corf.torch.share(comm, layer, corf.SGD(1))
    one = gpu.put(torch.ones(1))
    if gpu.device == "cuda":
        torch.ones(1, 1, device="cuda").mm(one[None])  # cuBLAS cannot start within a capture
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            layer(one).backward()
        replay = graph.replay
    else:
        # A replay writes the memory that the capture gave the gradient, and runs no hook.
        with monkeypatch.context() as patch:
            patch.setattr(corf.torch._dense_binding, "is_capturing", lambda _: True)
            layer(one).backward()
        memory = layer.weight.grad.numpy()
        replay = lambda: memory.fill(1)  # noqa: E731
    for _ in range(3):
        replay()
        comm.step()
    assert layer.weight.item() == -3


def test_many_fields_share_a_round_trip_and_backward_never_waits(gpu, comm):
    fields = [ones(comm, f"field-{i}") for i in range(5)]
    for step in range(3):
        rows = torch.cat([field(gpu.keys(1, 1, 2)).unsqueeze(0) * 2 for field in fields])
        assert rows[:, :, 0].tolist() == [[8 * step, 8 * step, 4 * step]] * 5
        flushes = len(gpu.spy.calls("flush"))
        rows.sum().backward()
        assert len(gpu.spy.calls("flush")) == flushes
        comm.step()
        del rows
    assert [arguments[2] for arguments in gpu.spy.calls("pull")] == [5, 5, 5]
    assert len(gpu.spy.calls("lookup_open")) == 5


def test_dropout_between_lookups_costs_no_round_trip(gpu, comm):
    # This is what torch.nn.Dropout runs on a GPU.
    def dropout(rows):
        return torch.native_dropout(rows, 0.5, True)[0]

    fields = [ones(comm, f"field-{i}") for i in range(3)]
    keys = gpu.keys(*range(16))
    for field in fields:
        field.table.assign(keys.cpu(), torch.ones(16, 2))
    torch.manual_seed(0)
    rows = torch.stack([dropout(field(keys)) for field in fields])
    torch.manual_seed(0)
    expected = torch.stack([dropout(gpu.put(torch.ones(16, 2))) for _ in fields])
    assert torch.equal(rows, expected)
    assert [arguments[2] for arguments in gpu.spy.calls("pull")] == [3]
    rows.sum().backward()
    comm.step()
    assert [stored(field, *range(16)) for field in fields] == (1 + expected[..., 0]).tolist()


@pytest.mark.parametrize("is_compiled", [False, True])
def test_a_collection_shares_a_round_trip(gpu, comm, is_compiled):
    torch.compiler.reset()
    collection = corf.torch.EmbeddingCollection(
        comm, ["a", "b"], 2, optimizer=corf.Sum(), init=None
    )
    if is_compiled:
        collection.compile(backend="aot_eager", fullgraph=True)
    keys = gpu.keys([1, 2], [1, 3])
    collection(keys).sum().backward()
    comm.step()
    assert collection(keys)[..., 0].tolist() == [[2, 1], [2, 1]]
    assert [arguments[2] for arguments in gpu.spy.calls("pull")] == [2, 2]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16, torch.float64])
def test_a_shared_module_ends_with_the_bits_of_the_cpu_path(gpu, comm, dtype):
    original = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.BatchNorm2d(3))
    original.to(dtype=dtype, memory_format=torch.channels_last)

    def train(name):
        model = gpu.put(copy.deepcopy(original))
        corf.torch.share(comm, model, corf.Adam(0.1), name=name)
        generator = torch.Generator().manual_seed(0)
        for _ in range(3):
            for parameter in model.parameters():
                parameter.grad = torch.randn(parameter.shape, generator=generator).to(parameter)
            model[1].running_mean += 0.25
            comm.step()
        return copy.deepcopy(model.state_dict())

    found = train("by-gpu")
    assert (len(gpu.spy.calls("pull")), len(gpu.spy.calls("push_dense"))) == (4, 12)
    assert not torch.equal(found["0.bias"].cpu(), original[0].bias)
    comm._session.followers.pop()
    with gpu.unused():
        torch.testing.assert_close(found, train("by-cpu"), rtol=0, atol=0, check_device=False)


def test_a_lookup_sees_the_values_from_before_a_later_push(gpu, cluster):
    with cluster.communicator("geo") as comm:
        module = ones(comm)
        first = module(gpu.keys(1))
        first.tolist()
        waiting = module(gpu.keys(1))
        first.sum().backward()
        comm.step()
        assert (module(gpu.keys(1)).tolist(), waiting.tolist()) == ([[1, 1]], [[0, 0]])


def test_a_gradient_takes_the_learning_rate_of_its_step(gpu, comm):
    module = corf.torch.Embedding(comm, "rates", 2, optimizer=corf.SGD(1), init=None)
    module(gpu.keys(1)).sum().backward()
    module.table.lr = 100
    comm.step()
    assert stored(module, 1) == [-100]


def test_a_nan_fails_the_step_and_a_dropped_step_leaves_nothing(gpu, comm):
    module = ones(comm)
    (module(gpu.keys(1)) * torch.nan).sum().backward()
    with pytest.raises(
        corf.InvalidError, match="table 'ones': the value in row 0, column 0 is NaN"
    ):
        comm.step()
    module(gpu.keys(2)).sum().backward()
    comm.drop_step()
    module(gpu.keys(3)).sum().backward()
    comm.step()
    assert stored(module, 1, 2, 3) == [0, 0, 1]


def test_bad_input_is_refused_at_once_and_harms_no_other_lookup(gpu, comm):
    bag = corf.torch.EmbeddingBag(comm, "bags", 2)
    waiting = ones(comm)(gpu.keys(1))
    for starts in ([1, 2], [0, 2, 1], [0, 4], []):
        with pytest.raises(corf.InvalidError, match="offsets must"):
            bag(gpu.keys(1, 2, 3), gpu.keys(*starts))
    with pytest.raises(corf.InvalidError, match="2-D keys, or 1-D keys with offsets"):
        bag(gpu.keys(1, 2, 3))
    with pytest.raises(corf.InvalidError, match="keys must be integers"):
        bag(gpu.keys([1.5]))
    assert waiting.tolist() == [[0, 0]]


@pytest.mark.parametrize("ending", ["stop", "exception", "forgotten"])
def test_queued_pushes_arrive_however_the_trainer_ends(gpu, cluster, ending):
    comm = cluster.communicator("async")
    comm.start()
    table = ones(comm).table
    _cuda.push_sparse(table, gpu.keys(1), gpu.put(torch.ones(1, 2)), None)
    comm.drop_step()  # which discards nothing in this mode
    if ending != "forgotten":
        comm.__exit__(None, ValueError() if ending == "exception" else None, None)
    del comm, table
    gc.collect()
    assert len(gpu.spy.calls("close")) == 1
    with cluster.communicator(role="client") as client:
        assert client.table("ones").pull([1]).tolist() == [[1, 1]]


def test_a_backward_pass_after_the_stop_is_refused(gpu, comm):
    loss = ones(comm)(gpu.keys(1)).sum()
    comm.stop()
    with pytest.raises(corf.Error, match="stopped"):
        loss.backward()


def test_a_lookup_is_pulled_on_its_own_stream_and_its_user_waits(fake_library, comm, monkeypatch):
    current, waits = [], []

    class Stream(FakeStream):
        def wait_stream(self, other):
            waits.append((self.cuda_stream, other.cuda_stream))

    @contextlib.contextmanager
    def on(stream):
        current.append(stream)
        yield
        current.pop()

    class Streamless(Spy):
        """The fake knows nothing of these streams, so it is given its default one."""

        def __getattr__(self, name):
            call = super().__getattr__(name)
            if name not in ("corf_cuda_lookup_set", "corf_cuda_pull"):
                return call

            def on_default(*arguments):
                waits.append((name, int(ffi.cast("uintptr_t", arguments[-1]))))
                return call(*arguments[:-1], ffi.NULL)

            return on_default

    monkeypatch.setattr(_cuda, "_library", lambda: Streamless(fake_library))
    monkeypatch.setattr(_cuda, "_is_on_gpu", torch.is_tensor)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: current[-1])
    monkeypatch.setattr(torch.cuda, "stream", on)
    with on(Stream(1)):
        rows = ones(comm)(torch.tensor([1]))
    with on(Stream(2)):
        assert rows.tolist() == [[0, 0]]
        assert waits == [("corf_cuda_lookup_set", 1), (1, 2), ("corf_cuda_pull", 1), (2, 1)]
        comm.stop()


@pytest.mark.parametrize(("setting", "told"), [("", 1), ("OFF", 0)])
def test_without_the_library_tensors_go_through_the_host(comm, monkeypatch, setting, told):
    monkeypatch.setenv("CORF_CUDA", setting)
    monkeypatch.setattr(_cuda, "_LIBRARY", "libcorf-absent.so.0")
    monkeypatch.setattr(_cuda, "_is_on_gpu", torch.is_tensor)
    _cuda._library.cache_clear()
    module = ones(comm)
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        for _ in range(2):
            module(torch.tensor([1])).sum().backward()
            comm.step()
    _cuda._library.cache_clear()
    assert sum("copied through the host" in str(each.message) for each in said) == told
    assert stored(module, 1) == [2]
