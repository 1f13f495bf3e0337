"""Small PyTorch programs, put together from the habits that real ones have.

A program takes a function that it applies to its model, and returns all that it has seen.
"""

import copy
import dataclasses
import io

import torch
from hypothesis import strategies
from torch import nn
from torch.utils.checkpoint import checkpoint

ROWS, DIM, BATCH = 13, 4, 6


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


ANY_HABITS = strategies.builds(
    Habits,
    seed=strategies.integers(0, 1000),
    **{name: strategies.sampled_from(values) for name, values in CHOICES.items()},
).filter(_is_valid_in_pytorch)


class Model(nn.Module):
    def __init__(self, habits):
        super().__init__()
        self.habits = habits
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
        weights = self.tag_weights.expand(len(keys), 3) if habits.bag == "weighted" else None
        return (items + self.tags(keys, per_sample_weights=weights)).tanh() * scale

    def forward(self, keys):
        scale, kind = torch.ones(1, requires_grad=True), self.habits.checkpointing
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
    def __init__(self, habits, convert, comm_step):
        self.habits, self.comm_step, self.seen = habits, comm_step, []
        self.data = torch.Generator().manual_seed(habits.seed)
        torch.manual_seed(habits.seed)
        self.model = model = Model(habits)
        layers = "local" if habits.convert == "local layers" else "shared"
        self.convert = lambda: convert(model, layers=layers)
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
        keys = torch.randint(ROWS, (BATCH, 3), generator=self.data)
        loss = nn.functional.cross_entropy(self.model(keys), keys[:, 1])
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
            self.comm_step()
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

    def run(self):
        for step in range(5):
            self.step(step)
            if self.habits.convert == "after a step" and step == 0:
                self.convert()
            self.between_steps(step)
        return self.seen, copy.deepcopy(self.model.state_dict())
