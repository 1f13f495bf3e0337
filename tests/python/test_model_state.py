"""The states and copies of a model whose rows are in tables."""

import contextlib
import copy
import io
import pickle
import warnings

import onnxruntime
import pytest
import torch
from test_convert import EVERY_KEY, KEYS, RULES, assert_same, network, sgd, train
from torch import nn
from torch.testing import assert_close

import corf
import corf.torch
from corf.torch import convert

FAR_KEYS = torch.tensor([[2**62, -7], [3, 2**40]])


def through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def unbounded(comm, name="items", kind=corf.torch.Embedding, **options):
    torch.manual_seed(0)
    return nn.Sequential(kind(comm, name, 3, seed=5, **options), nn.Linear(3, 1))


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("direction", ["to plain", "from plain"])
def test_states_pass_between_a_converted_model_and_a_plain_one(comm, rule, direction):
    models = [convert(comm, network(0)), network(1)]
    first, second = [(each, RULES[rule](each.parameters())) for each in models][
        :: 1 if direction == "to plain" else -1
    ]
    train(*first, keys=EVERY_KEY)
    for source, target in zip(first, second, strict=True):
        target.load_state_dict(through_a_file(source.state_dict()))
    for pair in (first, second):
        train(*pair, keys=EVERY_KEY)
    assert_same(*models)


def test_adams_rows_keep_their_own_counts_of_steps(comm):
    models = [convert(comm, network(n), prefix=str(n)) for n in range(2)]
    first, second = [(each, torch.optim.Adam(each.parameters(), 0.1)) for each in models]
    train(*first, keys=KEYS[:1])
    for source, target in zip(first, second, strict=True):
        target.load_state_dict(source.state_dict())
    for pair in (first, second):
        train(*pair)
    assert_same(*models)


@pytest.mark.parametrize("optimizer", [None, corf.RowwiseAdagrad(0.1)])
def test_the_state_of_an_embedding_with_any_key_is_whole(comm, optimizer):
    models = [unbounded(comm, name, optimizer=optimizer, clicks=True) for name in "ab"]
    first, second = [(each, torch.optim.Adagrad(each.parameters(), 0.1)) for each in models]
    train(*first, keys=FAR_KEYS)
    train(*second)
    for source, target in zip(first, second, strict=True):
        target.load_state_dict(through_a_file(source.state_dict()))
    assert models[1][0].table.size() == 4
    for pair in (first, second):
        train(*pair, keys=FAR_KEYS)
    assert_same(*models)


def test_keys_beyond_a_meta_models_vocabulary_are_in_its_state(comm):
    with torch.device("meta"):
        models = [network(), network()]
    first, second = (convert(comm, each, prefix=str(n)) for n, each in enumerate(models))
    train(first, sgd(first), keys=FAR_KEYS)
    second.load_state_dict(state := first.state_dict())
    assert_close(second(FAR_KEYS), first(FAR_KEYS))
    with pytest.raises(RuntimeError, match="keys beyond its 8 rows"):
        convert(comm, network()).load_state_dict(state)
    with pytest.raises(corf.InvalidError, match="a plain copy would lose"):
        corf.torch.to_torch(first)


def test_a_state_without_rows_loads_only_where_the_job_has_them(comm):
    model = unbounded(comm)
    state_of_0_1_0 = {"0.stand_in": torch.empty(0), **model[1].state_dict(prefix="1.")}
    for strict in (True, False):
        with pytest.raises(RuntimeError, match=r"no rows for table 'items'.*checkpoints"):
            model.load_state_dict(state_of_0_1_0, strict=strict)
    train(model, sgd(model))
    rows = model[0].table.pull(KEYS)
    model.load_state_dict(state_of_0_1_0)
    assert_close(model[0].table.pull(KEYS), rows)


def test_rows_are_left_out_on_request(comm):
    model = convert(comm, network())
    train(model, optimizer := torch.optim.Adagrad(model.parameters()))
    corf.torch.omit_rows(model)
    before = comm.bytes_received
    state = model.state_dict()
    assert (state["0.weight"].numel(), comm.bytes_received) == (0, before)
    assert optimizer.state_dict()["state"][0] == {"omitted": True}
    model.load_state_dict(state)
    optimizer.load_state_dict(optimizer.state_dict())
    with pytest.raises(RuntimeError, match="no rows for table"):
        convert(comm, network(), prefix="new.").load_state_dict(state)
    with pytest.raises(RuntimeError, match="size mismatch"):
        network().load_state_dict(state)


def test_a_state_that_does_not_fit_leaves_the_rows_alone(comm):
    model = convert(comm, network())
    state = copy.deepcopy(model.state_dict())
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.load_state_dict(state | {"0.weight": torch.zeros(9, 3)})
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.weight"):
        model.load_state_dict({name: each for name, each in state.items() if name != "0.weight"})
    assert_same(model, network())


@pytest.mark.parametrize("converted", [True, False])
@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_is_independent(comm, converted, duplicate):
    model = convert(comm, network()) if converted else unbounded(comm)
    train(model, sgd(model))
    other, expected = duplicate(model), model(EVERY_KEY).detach().clone()
    train(model, sgd(model))
    assert_close(other(EVERY_KEY), expected)
    expected = model(EVERY_KEY).detach().clone()
    train(other, sgd(other))
    assert_close(model(EVERY_KEY), expected)
    other.load_state_dict(model.state_dict())
    assert_close(other(EVERY_KEY), expected)


def test_what_needs_all_rows_of_an_embedding_with_any_key_is_refused(comm):
    model = unbounded(comm)
    average = torch.optim.swa_utils.AveragedModel(model)
    for whole in (
        lambda: sum(each.square().sum() for each in model.parameters()),
        lambda: nn.init.normal_(model[0].weight),
        lambda: average.update_parameters(model),
    ):
        with pytest.raises(corf.InvalidError, match=r"init=.*weight_decay="):
            whole()
    with pytest.raises(corf.InvalidError, match="cannot make rows for new keys"):
        average(KEYS).sum().backward()


EXPORTED = {
    "converted": lambda comm: convert(comm, network(padding_idx=2)),
    "normal": lambda comm: unbounded(comm, padding_key=2),
    "uniform bags": lambda comm: unbounded(
        comm, kind=corf.torch.EmbeddingBag, init=corf.Uniform(-1, 2), padding_key=2
    ),
    "constant": lambda comm: unbounded(comm, init=corf.Constant(3)),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("case", EXPORTED)
def test_to_torch_gives_what_export_and_onnx_take(comm, case):
    model = EXPORTED[case](comm)
    train(model, sgd(model))
    keys = EVERY_KEY if case == "converted" else torch.cat([FAR_KEYS, KEYS[:2]])
    expected, plain = model(keys).detach(), corf.torch.to_torch(model).eval()
    if case != "converted":
        with pytest.raises(corf.InvalidError, match="to_torch"):
            torch.export.export(model, (keys,))
    comm.stop()
    example = (torch.zeros_like(keys),)
    assert_close(torch.export.export(plain, example).module()(keys), expected)
    onnx = torch.onnx.export(plain, example, dynamo=True, verbose=False).model_proto
    onnxruntime.disable_telemetry_events()
    runtime = onnxruntime.InferenceSession(onnx.SerializeToString())
    (found,) = runtime.run(None, {runtime.get_inputs()[0].name: keys.numpy()})
    assert_close(torch.from_numpy(found), expected)
    assert case != "converted" or b"corf" not in pickle.dumps(plain)


def test_a_copy_pools_bags_with_offsets_and_weights(comm):
    keys, offsets = torch.tensor([4, 2, 9, 2**50, 4]), torch.tensor([0, 0, 3, 5])
    for mode, weights in (("mean", None), ("sum", torch.rand(5))):
        bags = corf.torch.EmbeddingBag(comm, mode, 3, mode=mode, padding_key=2)
        bags.table.assign([4], [[1, 2, 3]])
        with torch.no_grad():
            assert_close(copy.deepcopy(bags)(keys, offsets, weights), bags(keys, offsets, weights))


@pytest.mark.parametrize("kind", [corf.torch.Embedding, corf.torch.EmbeddingBag])
def test_open_repeats_no_definition_and_creates_nothing(comm, kind):
    with pytest.raises(corf.NotFoundError):
        kind.open(comm, "items")
    assert not comm.has_table("items")
    table = comm.sparse_table("items", 2, optimizer=corf.SGD(1), init=corf.Constant(3))
    module = kind.open(comm, "items")
    module.table.lr = 1
    module(torch.tensor([[5]])).sum().backward()
    comm.step()
    assert table.pull([5]).tolist() == [[2, 2]]


@pytest.mark.parametrize("kind", [corf.torch.Embedding, corf.torch.EmbeddingBag])
def test_from_pretrained_is_frozen_and_spares_a_table_that_the_job_has(comm, kind):
    weights = torch.arange(6.0).view(3, 2)
    module = kind.from_pretrained(comm, "items", weights)
    assert module.freeze
    assert module(torch.tensor([[2]])).flatten().tolist() == [4, 5]
    again = kind.from_pretrained(comm, "items", -weights, freeze=False)
    assert not again.freeze
    assert_close(torch.from_numpy(again.table.pull(range(3))), weights)


def test_no_trainer_of_a_new_job_loads_a_state_without_rows(start_cluster):
    models = [network(), network()]
    state = network().state_dict() | {"0.weight": torch.empty(0)}

    def trainer(comm):
        with pytest.raises(RuntimeError, match="no rows for table"):
            convert(comm, models[comm.rank]).load_state_dict(state)
        comm.barrier()

    start_cluster(trainers=2).in_threads(2, trainer)


@pytest.mark.parametrize("elastic", [True, False])
def test_trainers_that_start_from_a_state_write_it_once(start_cluster, tmp_path, elastic):
    first, second, trained = network(1), network(2), network(1)
    train(trained, sgd(trained))

    def trainer(comm):
        model = convert(comm, models[comm.rank])
        for each in (first, second, first):
            model.load_state_dict(each.state_dict())
        found = copy.deepcopy(model.state_dict())
        train(model, sgd(model))
        comm.checkpoint()
        comm.barrier()
        return found

    for expected in (first, trained if elastic else first):
        models, job = [network(), network()], start_cluster(trainers=2, checkpoints=tmp_path)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            states = job.in_threads(2, trainer, "sync", elastic=elastic)
        job.close()
        assert_close(states, [expected.state_dict()] * 2)
        assert any("keep their values" in str(e.message) for e in said) == (expected is trained)


@pytest.mark.parametrize("in_loop", [True, False])
def test_a_restart_repeats_a_warm_start_only_if_it_repeats_the_training(cluster, in_loop):
    trained = network(1)
    train(trained, sgd(trained))
    for run in range(2):
        with cluster.communicator("sync", batches_per_step=1) as comm:
            model = convert(comm, network())
            is_spared = in_loop and run == 1
            with pytest.warns(match="loaded again") if is_spared else contextlib.nullcontext():
                model.load_state_dict(network(1).state_dict())
            optimizer = sgd(model)
            for _ in comm.batches(4) if in_loop else range(4):
                train(model, optimizer, steps=1)
        assert_same(model, trained)


def test_loading_an_optimizers_state_does_not_round_the_rows(cluster):
    with cluster.communicator(wire_type="bfloat16") as comm:
        model = convert(comm, network())
        optimizer = torch.optim.Adagrad(model.parameters())
        optimizer.load_state_dict(optimizer.state_dict())
        (table := model[0].weight.table).wire_type = "float32"
        assert_close(torch.from_numpy(table.pull(range(8))), network()[0].weight, atol=0, rtol=0)
