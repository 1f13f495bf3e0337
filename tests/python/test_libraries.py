"""Other people's models and trainers, unedited, match their unconverted runs."""

import copy
import functools

import lightning
import pytest
import torch
from torch import nn
from torch_rechub.basic.features import DenseFeature, SequenceFeature, SparseFeature
from torch_rechub.models.matching import NARM, SASRec
from torch_rechub.models.ranking import DIN, DeepFM
from torch_rechub.trainers import CTRTrainer, MatchTrainer

import corf
import corf.torch

ITEMS, DIM, LENGTH, BATCH = 60, 8, 5, 32
ADAGRAD = {"lr": 0.05, "initial_accumulator_value": 0.1}

assert_close = functools.partial(torch.testing.assert_close, atol=1e-5, rtol=0)
pytestmark = pytest.mark.filterwarnings("ignore:::lightning", "ignore:::torch_rechub")


def items(*shape):
    return torch.randint(1, ITEMS, (BATCH, *shape))


def history():
    padded = items(LENGTH)
    padded[1::3, 3:] = 0
    return padded


def clicks():
    return torch.randint(2, (BATCH,))


def sequence(name, **options):
    return SequenceFeature(name, ITEMS, DIM, pooling="concat", **options)


def deepfm():
    sparse = [SparseFeature(name, ITEMS, DIM) for name in "ab"]
    model = DeepFM([DenseFeature("c"), *sparse], sparse, {"dims": [16], "dropout": 0.2})
    return (
        model,
        CTRTrainer,
        lambda: ({"a": items(), "b": items(), "c": torch.rand(BATCH)}, clicks()),
    )


def din():
    user, target = SparseFeature("user", ITEMS, DIM), SparseFeature("item", ITEMS, DIM)
    seen = sequence("seen", shared_with="item")
    model = DIN([user], [seen], [target], {"dims": [16]}, {"dims": [8]})
    trainer = functools.partial(CTRTrainer, regularization_params={"embedding_l2": 1e-3})
    return model, trainer, lambda: ({"user": items(), "item": items(), "seen": history()}, clicks())


class Ranker(MatchTrainer):
    """The library's validation takes only models that give one score, so its scores are given."""

    def __init__(self, model, **options):
        super().__init__(model, **options)
        self.scores = iter([0.6, 0.7, 0.8, 0.7, 0.6])
        if options["mode"] == 1:  # its BPRLoss takes no sequences
            bpr = self.criterion
            self.criterion = lambda good, bad: bpr(good.flatten(), bad.flatten())

    def evaluate(self, model, data_loader):
        return next(self.scores)


def sasrec():
    features = [sequence("seq"), *(sequence(name, shared_with="seq") for name in ("pos", "neg"))]
    model = SASRec(features, LENGTH, dropout_rate=0.2, num_blocks=1)
    trainer = functools.partial(Ranker, mode=1)
    return model, trainer, lambda: ({name: history() for name in ("seq", "pos", "neg")}, clicks())


def narm():
    model = NARM(sequence("seen"), 8, 0.2, 0.2)
    return model, functools.partial(Ranker, mode=2), lambda: ({"seen": history()}, items())


@pytest.mark.parametrize("build", [deepfm, din, sasrec, narm])
def test_rechubs_models_match_under_its_trainers(cluster, tmp_path, build):
    def fit(convert):
        torch.manual_seed(0)
        model, make_trainer, draw = build()
        train, validation = [draw() for _ in range(6)], [draw() for _ in range(2)]
        trainer = make_trainer(
            convert(model),
            optimizer_fn=torch.optim.Adagrad,
            optimizer_params=ADAGRAD,
            scheduler_fn=torch.optim.lr_scheduler.StepLR,
            scheduler_params={"step_size": 2, "gamma": 0.5},
            n_epoch=30,
            earlystop_patience=2,
            model_path=str(tmp_path),
        )
        trainer.fit(train, validation)
        return trainer.scheduler.last_epoch, torch.load(tmp_path / "model.pth")

    expected = fit(lambda model: model)
    assert expected[0] < 30, "it did not stop early"
    with cluster.communicator() as comm:
        assert_close(fit(functools.partial(corf.torch.convert, comm)), expected)


class Recommender(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layers = nn.Sequential(nn.Embedding(ITEMS, DIM), nn.Flatten(), nn.Linear(2 * DIM, 1))

    def training_step(self, keys, _):
        return (self.layers(keys).squeeze(1) - keys[:, 0] % 2).square().mean()

    def validation_step(self, keys, number):
        self.log("loss", self.training_step(keys, number))

    def configure_optimizers(self):
        optimizer = torch.optim.Adagrad(self.parameters(), **ADAGRAD)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]


@pytest.mark.parametrize("corfs_loader", [False, True])
def test_lightning_clips_accumulates_and_resumes_in_a_new_job(
    start_cluster, tmp_path, corfs_loader
):
    data = torch.randint(ITEMS, (7 * BATCH, 2), generator=torch.Generator().manual_seed(0))
    plain_loader = torch.utils.data.DataLoader(data, BATCH)

    def fit(model, loader, epochs, resume_from=None):
        trainer = lightning.Trainer(
            accelerator="cpu",
            max_epochs=epochs,
            gradient_clip_val=0.1,
            accumulate_grad_batches=2,
            logger=False,
            enable_progress_bar=False,
            default_root_dir=tmp_path,
        )
        trainer.fit(model, loader, plain_loader, ckpt_path=resume_from)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        return copy.deepcopy(model.state_dict())

    expected = fit(Recommender(), plain_loader, 4)
    for epochs, resume_from in ((2, None), (4, tmp_path / "last.ckpt")):
        with start_cluster().communicator("sync", batches_per_step=1) as comm:
            loader = corf.torch.DataLoader(comm, data, BATCH) if corfs_loader else plain_loader
            found = fit(corf.torch.convert(comm, Recommender()), loader, epochs, resume_from)
    assert_close(found, expected)
