"""TorchRec's DLRM matches its unconverted run. TorchRec is large, so python/check leaves it out."""

import pytest
import torch

import corf
import corf.torch

torchrec = pytest.importorskip("torchrec")
dlrm = pytest.importorskip("torchrec.models.dlrm")

FIELDS, ROWS, DIM, BATCH = ["a", "b", "c"], 50, 8, 16


def train(convert):
    torch.manual_seed(0)
    tables = [
        torchrec.EmbeddingBagConfig(
            name=name, embedding_dim=DIM, num_embeddings=ROWS, feature_names=[name]
        )
        for name in FIELDS
    ]
    bags = torchrec.EmbeddingBagCollection(tables, device=torch.device("cpu"))
    model = convert(dlrm.DLRM(bags, 4, [16, DIM], [16, 1]))
    optimizer = torch.optim.Adagrad(model.parameters(), 0.05, initial_accumulator_value=0.1)
    for _ in range(30):
        lengths = torch.randint(4, (len(FIELDS) * BATCH,))
        keys = torch.randint(ROWS, (int(lengths.sum()),))
        sparse = torchrec.KeyedJaggedTensor.from_lengths_sync(FIELDS, keys, lengths)
        optimizer.zero_grad()
        (model(torch.rand(BATCH, 4), sparse) - 1).square().mean().backward()
        optimizer.step()
    return model.state_dict()


def test_dlrm_matches_its_unconverted_run(comm):
    found = train(lambda model: corf.torch.convert(comm, model))
    assert comm.table("sparse_arch.embedding_bag_collection.embedding_bags.a.weight").dim == DIM
    torch.testing.assert_close(found, train(lambda model: model), atol=1e-5, rtol=0)
