"""Small PyTorch programs, put together from the habits that real ones have.

A program takes a framework, which is plain PyTorch or Corf, and returns all that it has seen.
"""

import copy
import dataclasses
import io

import torch
from hypothesis import strategies
from torch import nn
from torch.utils.checkpoint import checkpoint

import corf.torch

ROWS, DIM, BATCH, STEPS = 13, 4, 6, 5
FIELDS = "a", "b", "c"


@dataclasses.dataclass(frozen=True)
class Habits:
    """The first of each field's choices is the plainest."""

    seed: int = 0
    optimizer: str = "sgd"
    groups: str = "one"
    convert: str = "before the optimizer"
    padding: int | None = None
    bag: str = "mean"
    lookup: str = "module"
    head: str = "linear"
    norm: str = "none"
    initialiser: str = "none"
    checkpointing: str = "none"
    penalty: str = "none"
    backward: str = "plain"
    accumulate: int = 1
    zero: str = "before"
    clip: str = "none"
    scaler: bool = False
    closure: bool = False
    scheduler: bool = False
    between: str = "nothing"
    comm_step: bool = False
    fields: str = "none"
    prefetch: bool = False
    compile: bool = False


CHOICES = {
    "optimizer": ["sgd", "adagrad", "maximising sgd", "foreach adagrad", "fused sgd"],
    "groups": ["one", "two rates", "two optimizers", "no embeddings", "added later"],
    "convert": ["before the optimizer", "after the optimizer", "after a step", "local layers"],
    "padding": [None, 0, -1],
    "bag": ["mean", "sum", "max", "weighted"],
    "lookup": ["module", "twice", "index", "functional", "max_norm", "by frequency", "sparse"],
    "head": ["linear", "tied", "softmax over a slice"],
    "norm": ["none", "batch"],
    "initialiser": ["none", "nn.init", "data", "assignment"],
    "checkpointing": ["none", "reentrant", "non-reentrant"],
    "penalty": ["none", "all parameters", "gradient"],
    "backward": ["plain", "inputs", "twice", "grad first", "grad assigned", "hooked"],
    "accumulate": [1, 2, 3],
    "zero": ["before", "after", "to zeros", "model"],
    "clip": ["none", "norm", "value", "by hand", "assigned"],
    "scaler": [False, True],
    "closure": [False, True],
    "scheduler": [False, True],
    "between": [
        "nothing",
        "evaluate",
        "discarded backward",
        "restore the best",
        "save and load",
        "freeze",
        "clamp",
        "zero a row",
        "average",
        "hold a view",
        "new optimizer",
        "swap values",
        "edit the state",
        "copy the optimizer",
    ],
    "comm_step": [False, True],
    "fields": ["none", "collection", "collection by name"],
    "prefetch": [False, True],
    "compile": [False, True],
}


def _is_valid_in_pytorch(habits):
    is_twice_differentiable = habits.lookup != "sparse" and habits.checkpointing != "reentrant"
    if habits.penalty == "gradient" and not is_twice_differentiable:
        return False
    if habits.lookup == "sparse":
        dense_only = habits.clip != "none" or habits.optimizer in ("fused sgd", "foreach adagrad")
        return not (dense_only or habits.scaler or habits.backward == "grad assigned")
    if habits.lookup == "max_norm" and (habits.head != "linear" or habits.checkpointing != "none"):
        return False
    takes_inputs = habits.backward in ("inputs", "grad first", "grad assigned")
    return not (habits.closure and habits.scaler) and not (
        takes_inputs and habits.checkpointing == "reentrant"
    )


def _is_valid_in_corf(habits):
    """But for what the manual says is an error."""
    needs_matrix = "clamp", "average", "swap values", "edit the state", "copy the optimizer"
    if habits.fields != "none" and (habits.penalty != "none" or habits.between in needs_matrix):
        return False
    if habits.prefetch and habits.comm_step:  # the loader takes the steps
        return False
    if habits.compile:  # PyTorch cannot differentiate compiled code twice
        is_repeated = habits.backward in ("twice", "grad first", "grad assigned")
        return not is_repeated and habits.penalty != "gradient"
    return True


def _strategy(name):
    # Compiling takes seconds.
    return strategies.sampled_from([False] * 39 + [True] if name == "compile" else CHOICES[name])


ANY_HABITS = strategies.builds(
    Habits,
    seed=strategies.integers(0, 1000),
    **{name: _strategy(name) for name in CHOICES},
).filter(lambda habits: _is_valid_in_pytorch(habits) and _is_valid_in_corf(habits))


class Fields(nn.ModuleList):
    """What an EmbeddingCollection stands for."""

    def forward(self, keys):
        if isinstance(keys, dict):
            return {name: field(keys[name]) for name, field in zip(FIELDS, self, strict=True)}
        return torch.stack([field(keys[:, place]) for place, field in enumerate(self)], 1)


class PyTorch:
    def fields(self, weights):
        return Fields(nn.Embedding.from_pretrained(each, freeze=False) for each in weights)

    def convert(self, model, layers):
        pass

    def compile(self, function):
        return function

    def steps(self, prefetch):
        return range(STEPS)

    def step(self):
        pass


class Corf:
    def __init__(self, comm):
        self.comm, self.step = comm, comm.step

    def fields(self, weights):
        collection = corf.torch.EmbeddingCollection(self.comm, FIELDS, DIM)
        for table, rows in zip(collection.tables.values(), weights, strict=True):
            table.assign(range(ROWS), rows)
        return collection

    def convert(self, model, layers):
        corf.torch.convert(self.comm, model, layers=layers)

    def compile(self, function):
        torch.compiler.reset()
        return torch.compile(function, backend="aot_eager", fullgraph=True)

    def steps(self, prefetch):
        if prefetch is None:
            return range(STEPS)
        return corf.torch.DataLoader(self.comm, range(STEPS), None, prefetch=prefetch)


class Model(nn.Module):
    def __init__(self, habits, framework):
        super().__init__()
        self.habits = habits
        self.scale = torch.ones(
            1, requires_grad=True
        )  # reentrant checkpointing needs such an input
        self.items = nn.Embedding(
            ROWS,
            DIM,
            padding_idx=habits.padding,
            max_norm=1.5 if habits.lookup == "max_norm" else None,
            scale_grad_by_freq=habits.lookup == "by frequency",
            sparse=habits.lookup == "sparse",
        )
        mode = "sum" if habits.bag == "weighted" else habits.bag
        self.tags = nn.EmbeddingBag(ROWS, DIM, mode=mode, padding_idx=habits.padding)
        self.tag_weights = nn.Parameter(torch.rand(3))
        self.norm = nn.BatchNorm1d(DIM) if habits.norm == "batch" else nn.Identity()
        self.head = nn.Linear(DIM, ROWS)
        if habits.head == "tied":
            self.head.weight = self.items.weight
        if habits.fields != "none":
            self.fields = framework.fields(torch.randn(len(FIELDS), ROWS, DIM))

    def by_field(self, keys):
        is_by_name = self.habits.fields == "collection by name"
        return dict(zip(FIELDS, keys.unbind(1), strict=True)) if is_by_name else keys

    def encode(self, keys, scale):
        habits, first = self.habits, keys[:, 0]
        if habits.lookup == "index":
            items = self.items.weight[first]
        elif habits.lookup == "functional":
            items = nn.functional.embedding(first, self.items.weight)
        else:
            items = self.items(first)
        if habits.lookup == "twice":
            items = items + self.items(keys).mean(1)
        if habits.fields != "none":
            rows = self.fields(self.by_field(keys))
            rows = rows.values() if isinstance(rows, dict) else rows.unbind(1)
            items = items + sum(each / (1 + place) for place, each in enumerate(rows))
        weights = self.tag_weights.expand(len(keys), 3) if habits.bag == "weighted" else None
        return (items + self.tags(keys, per_sample_weights=weights)).tanh() * scale

    def forward(self, keys):
        scale, kind = self.scale, self.habits.checkpointing
        if kind == "none" or not torch.is_grad_enabled():
            hidden = self.encode(keys, scale)
        else:
            hidden = checkpoint(self.encode, keys, scale, use_reentrant=kind == "reentrant")
        logits = self.head(self.norm(hidden))
        if self.habits.head == "softmax over a slice":
            logits = logits + nn.functional.pad(hidden @ self.items.weight[1:].T, (1, 0))
        return logits


def _initialise(model, how):
    weight = model.items.weight
    if how == "nn.init":
        nn.init.xavier_normal_(weight)
        nn.init.zeros_(model.head.bias)
    elif how == "data":
        weight.data.uniform_(-0.5, 0.5)
        weight.data[2] = 0
        model.head.bias.data.fill_(0.1)
    elif how == "assignment":
        weight.data = torch.randn(ROWS, DIM) / 2


def _optimizers(model, habits):
    def make(groups):
        kind = habits.optimizer
        if kind.endswith("adagrad"):
            # With a sum of 0, a gradient that is all rounding error would take a whole step.
            options = {"initial_accumulator_value": 0.1, "foreach": kind == "foreach adagrad"}
            return torch.optim.Adagrad(groups, 0.1, **options)
        return torch.optim.SGD(groups, 0.1, maximize="maxim" in kind, fused="fused" in kind)

    tables = [model.items.weight, model.tags.weight]
    layers = [each for each in model.parameters() if all(each is not one for one in tables)]
    if habits.groups == "two rates":
        return [make([{"params": tables, "lr": 0.3}, {"params": layers}])]
    if habits.groups == "two optimizers":
        return [make(tables), make(layers)]
    if habits.groups == "added later" and habits.optimizer.endswith("sgd"):
        (optimizer := make(layers)).add_param_group({"params": tables})
        return [optimizer]
    return [make(layers if habits.groups == "no embeddings" else model.parameters())]


def _through_a_file(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


class Program:
    def __init__(self, habits, framework):
        self.habits, self.framework, self.seen = habits, framework, []
        torch.manual_seed(habits.seed)
        self.keys = torch.randint(ROWS, (STEPS, 4, BATCH, 3))  # for each loss of each step
        self.model = model = Model(habits, framework)
        self.forward = framework.compile(model) if habits.compile else model
        layers = "local" if habits.convert == "local layers" else "shared"
        self.convert = lambda: framework.convert(model, layers)
        if habits.convert in ("before the optimizer", "local layers"):
            self.convert()
        self.make_optimizers()
        if habits.convert == "after the optimizer":
            self.convert()
        _initialise(model, habits.initialiser)
        self.scaler = torch.amp.GradScaler("cpu", enabled=habits.scaler)
        if habits.backward == "hooked":
            model.items.weight.register_hook(lambda gradient: gradient * 2)

    def make_optimizers(self):
        self.optimizers = _optimizers(self.model, self.habits)
        decay = 0.5 if self.habits.scheduler else 1
        self.schedulers = [torch.optim.lr_scheduler.StepLR(e, 2, decay) for e in self.optimizers]

    def loss(self, overflows=False):
        keys = next(self.keys_of_step)
        loss = nn.functional.cross_entropy(self.forward(keys), keys[:, 1])
        if self.habits.penalty == "all parameters":
            loss = loss + 0.01 * sum(each.square().sum() for each in self.model.parameters())
        if self.habits.penalty == "gradient" and loss.requires_grad:
            weight = self.model.items.weight if self.model.items.weight.requires_grad else loss
            loss = loss + torch.autograd.grad(loss, weight, create_graph=True)[0].square().sum()
        self.seen.append(loss.detach())
        sign = -1 if "maxim" in self.habits.optimizer else 1
        return self.scaler.scale(loss * (torch.inf if overflows else sign))

    def backward(self, loss):
        how = self.habits.backward
        trained = [each for each in self.model.parameters() if each.requires_grad]
        if how == "twice":
            loss.backward(retain_graph=True)
        if how in ("grad first", "grad assigned"):
            gradients = torch.autograd.grad(loss, trained, retain_graph=True, allow_unused=True)
        if how == "grad assigned":
            for parameter, gradient in zip(trained, gradients, strict=True):
                parameter.grad = gradient
        else:
            loss.backward(inputs=trained if how == "inputs" else None)

    def zero(self):
        if self.habits.zero == "model" or self.habits.groups == "no embeddings":
            self.model.zero_grad()
        for optimizer in self.optimizers:
            optimizer.zero_grad(set_to_none=self.habits.zero != "to zeros")

    def find_gradients(self, step):
        habits, parameters = self.habits, list(self.model.parameters())
        if habits.zero != "after":
            self.zero()
        for _ in range(habits.accumulate):
            self.backward(self.loss(overflows=habits.scaler and step == 1))
        if habits.clip != "none":
            for optimizer in self.optimizers:
                self.scaler.unscale_(optimizer)
        if habits.clip == "norm":
            self.seen.append(nn.utils.clip_grad_norm_(parameters, 0.2).nan_to_num(0, 0).clamp(0, 9))
        elif habits.clip == "value":
            nn.utils.clip_grad_value_(parameters, 0.02)
        elif habits.clip == "by hand":
            for parameter in (each for each in parameters if each.grad is not None):
                parameter.grad.data.div_(1 + parameter.grad.data.norm())
        elif habits.clip == "assigned":
            for parameter in (each for each in parameters if each.grad is not None):
                parameter.grad.data = parameter.grad.data.clamp(-0.02, 0.02)

    def step(self, step):
        if self.habits.closure:
            self.optimizers[0].step(lambda: self.find_gradients(step))
        else:
            self.find_gradients(step)
        for optimizer in self.optimizers[self.habits.closure :]:
            if any(each.grad is not None for g in optimizer.param_groups for each in g["params"]):
                self.scaler.step(optimizer)
        self.scaler.update()
        if self.habits.comm_step:
            self.framework.step()
        for scheduler in self.schedulers:
            scheduler.step()
        if self.habits.zero == "after":
            self.zero()

    def between_steps(self, step):
        what, model = self.habits.between, self.model
        if what == "evaluate":
            with torch.inference_mode(step % 2 == 0), torch.no_grad():
                self.seen.append(model.eval()(torch.arange(12).view(4, 3)).clone())
            model.train()
        elif what == "discarded backward":
            self.loss().backward()
            model.zero_grad()
        elif what == "restore the best" and step == 1:
            self.best = copy.deepcopy(model.state_dict())
        elif what == "restore the best" and step == 3:
            model.load_state_dict(self.best)
        elif what == "save and load" and step == 1:
            self.saved = _through_a_file([each.state_dict() for each in (model, *self.optimizers)])
        elif what == "save and load" and step == 3:
            for each, state in zip((model, *self.optimizers), self.saved, strict=True):
                each.load_state_dict(state)
        elif what == "freeze":
            model.items.requires_grad_(step not in (1, 2))
        elif what == "clamp":
            with torch.no_grad():
                for parameter in model.parameters():
                    parameter.clamp_(-0.8, 0.8)
        elif what == "zero a row":
            model.items.weight.data[step].zero_()
        elif what == "average":
            self.average = self.average if step else torch.optim.swa_utils.AveragedModel(model)
            self.average.update_parameters(model)
            self.seen.append(copy.deepcopy(self.average.module.state_dict()))
        elif what == "hold a view":
            self.view = self.view if step > 1 else model.items.weight.detach()[2:]
            self.seen.append(self.view.clone())
        elif what == "new optimizer" and step == 2:
            self.make_optimizers()
        elif what == "swap values":
            backups = [each.data for each in model.parameters()]
            for parameter in model.parameters():
                parameter.data = parameter.data / 2
            with torch.no_grad():
                self.loss()
            for parameter, backup in zip(model.parameters(), backups, strict=True):
                parameter.data = backup
        elif what == "edit the state":
            for state in self.optimizers[0].state.values():
                state["sum"].mul_(2)
        elif what == "copy the optimizer":
            _, optimizer = copy.deepcopy((model, self.optimizers[0]))
            self.seen.append([each["sum"] for each in optimizer.state_dict()["state"].values()])

    def coming_keys(self, step):
        model, batches = self.model, list(self.keys[step, : self.habits.accumulate])
        coming = {model.items: [keys[:, 0] for keys in batches], model.tags: batches}
        if self.habits.convert == "after a step" and not hasattr(model.items.weight, "table"):
            coming = {}
        if self.habits.fields != "none":
            coming[model.fields] = [model.by_field(keys) for keys in batches]
        return coming

    def run(self):
        for step in self.framework.steps(self.coming_keys if self.habits.prefetch else None):
            self.keys_of_step = iter(self.keys[step])
            self.step(step)
            if self.habits.convert == "after a step" and step == 0:
                self.convert()
            self.between_steps(step)
        state = copy.deepcopy(self.model.state_dict())
        if self.habits.fields != "none":
            state = {name: each for name, each in state.items() if not name.startswith("fields.")}
            with torch.no_grad():
                self.seen.append(self.model.fields(torch.arange(ROWS)[:, None].expand(-1, 3)) * 1)
        return self.seen, state
