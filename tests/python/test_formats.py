"""Other programs read Corf's dumps, and Corf reads theirs."""

import csv
import gzip

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from gensim.models import KeyedVectors
from support import real_data, run

import corf
from _corf_programs import NATIVE

WORDS = ["the", "1984", "café", "и", "</s>", "-", "#"]


@pytest.fixture
def command(cluster, comm):
    def corf_command(*arguments):
        return run(f"{NATIVE}/corf", *map(str, arguments), "--coordinator", cluster.address)

    return corf_command


def any_floats(*shape):
    bits = np.random.default_rng(1).integers(0, 2**32, shape, np.uint32)
    return np.nan_to_num(bits.view(np.float32))


def assert_holds(table, keys, values):
    assert table.size() == len(keys)
    assert table.pull(np.asarray(keys)).tobytes() == np.asarray(values, np.float32).tobytes()


def read_arrays(path):
    arrays = np.load(path)
    return arrays["keys"], arrays["values"]


def read_safetensors(path):
    arrays = safetensors.numpy.load_file(path)
    return arrays["keys"], arrays["values"]


def read_into_pytorch(path):
    tensors = safetensors.torch.load_file(path)
    return tensors["keys"].numpy(), tensors["values"].numpy()


def read_csv(path):
    with gzip.open(path, "rt", newline="") as text:
        _, *rows = csv.reader(text)
    return [int(row[0]) for row in rows], [[float(cell) for cell in row[1:]] for row in rows]


def read_tsv(path):
    records = np.loadtxt(path, [("key", "i8"), ("row", "f4", (3,))], delimiter="\t", skiprows=1)
    return records["key"], records["row"]


def test_numpy_and_safetensors_read_sparse_dumps_to_the_bit(comm, command, tmp_path):
    table = comm.sparse_table("t", 3, optimizer=corf.Adam())
    table.assign(np.random.default_rng(2).integers(-(2**63), 2**63, 1001), any_floats(1001, 3))
    readers = {
        "t.npy": read_arrays,
        "t.npz": read_arrays,
        "t.safetensors": read_safetensors,
        "torch.safetensors": read_into_pytorch,
        "t.csv.gz": read_csv,
        "t.tsv": read_tsv,
    }
    for name, read in readers.items():
        command("dump", "t", tmp_path / name)
        keys, values = read(tmp_path / name)
        assert len(set(keys)) == len(keys)
        assert_holds(table, keys, values)


def test_numpy_and_safetensors_read_dense_dumps_in_their_shape(comm, command, tmp_path):
    values = any_floats(5, 70, 31)
    comm.dense_table("t", values.shape).assign(values)
    readers = {
        "t.npy": np.load,
        "t.npz": lambda path: np.load(path)["values"],
        "t.safetensors": lambda path: safetensors.numpy.load_file(path)["values"],
    }
    for name, read in readers.items():
        command("dump", "t", tmp_path / name)
        found = read(tmp_path / name)
        assert (found.shape, found.tobytes()) == (values.shape, values.tobytes())


def test_gensim_reads_dumps_with_their_words(comm, command, tmp_path):
    values = any_floats(len(WORDS), 5)
    comm.sparse_table("t", 5).assign(corf.keys(WORDS), values)
    (tmp_path / "words").write_text("\n".join(WORDS), encoding="utf-8")
    options = {
        "t.txt": {},
        "t.vec.gz": {},
        "t.bin": {"binary": True},
        "t.glove": {"no_header": True},
    }
    for name, how in options.items():
        command("dump", "t", tmp_path / name, "--vocab", tmp_path / "words")
        vectors = KeyedVectors.load_word2vec_format(str(tmp_path / name), **how)
        assert len(vectors) == len(WORDS)
        assert vectors[WORDS].tobytes() == values.tobytes()


def test_what_gensim_writes_is_restored(comm, command, tmp_path):
    vectors = KeyedVectors(5)
    vectors.add_vectors(WORDS, any_floats(len(WORDS), 5))
    for binary in (False, True):
        vectors.save_word2vec_format(str(tmp_path / "vectors"), binary=binary)
        command("restore", binary, tmp_path / "vectors")
        assert_holds(comm.table(str(binary)), corf.keys(WORDS), vectors[WORDS])


def test_every_half_precision_value_is_restored(comm, command, tmp_path):
    for kind in (torch.float16, torch.bfloat16):
        values = torch.arange(-(2**15), 2**15).to(torch.int16).view(kind)
        values = values[values.isfinite()].reshape(-1, 16)
        safetensors.torch.save_file({"weight": values, "bias": values + 0}, tmp_path / "model")
        command("restore", kind, tmp_path / "model", "--tensor", "weight")
        assert_holds(comm.table(str(kind)), range(len(values)), values.float().numpy())


def test_what_numpy_writes_is_restored(comm, command, tmp_path):
    values = np.random.default_rng(3).normal(size=(40, 7))
    keys = np.arange(40, dtype=np.uint32) * 100_000_000
    np.save(tmp_path / "transposed.npy", values.T.copy().T)
    np.savetxt(tmp_path / "matrix.txt", values)
    np.savetxt(tmp_path / "matrix.csv", values, delimiter=",", header="a,b,c,d,e,f,g")
    np.savez_compressed(tmp_path / "keyed.npz", ids=keys, vectors=values)
    for path in tmp_path.iterdir():
        command("restore", path.name, path)
        assert_holds(comm.table(path.name), keys if "keyed" in path.name else range(40), values)


def read_words(path, **how):
    vectors = KeyedVectors.load_word2vec_format(str(path), **how)
    return corf.keys(vectors.index_to_key), vectors.vectors


def numbered(values):
    return range(len(values)), values


def test_published_embeddings_are_restored(comm, command):
    readers = {
        "similarity.txt": read_words,
        "similarity.bin": lambda path: read_words(path, binary=True),
        "similarity.nodims": lambda path: read_words(path, no_header=True),
        "test_glove.txt": lambda path: read_words(path, no_header=True),
        "crime-and-punishment.vec": read_words,
        "word2vec_old_sep.syn1neg.npy": lambda path: numbered(np.load(path)),
        "userid_emb_dim8.npz": lambda path: (np.load(path)["key"], np.load(path)["value"]),
        "model2vec-float16.safetensors": lambda path: numbered(
            safetensors.numpy.load_file(path)["embeddings"]
        ),
    }
    for path in real_data("embeddings").iterdir():
        command("restore", path.name, path)
        assert_holds(comm.table(path.name), *readers[path.name](path))
