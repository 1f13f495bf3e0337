"""Tables in files. The formats themselves are tested in tests/unit/tools."""

import os
import signal

import numpy as np
import pytest

import corf


def test_a_saved_table_trains_on_with_the_same_bits(comm, tmp_path):
    def table(name):
        return comm.sparse_table(name, 3, optimizer=corf.Adam(0.1))

    def train(*tables):
        gradients = random.normal(size=(len(keys), 3))
        for each in tables:
            each.push(keys, gradients)
        comm.step()

    random, keys = np.random.default_rng(0), np.arange(-500, 500)
    first, exact, fresh = table("first"), table("exact"), table("fresh")
    train(first)
    saved = first.save(tmp_path / "t.corf")
    assert (saved.format, saved.rows) == ("corf", 1000)
    assert exact.load(str(tmp_path / "t.corf")).rows == 1000
    fresh.load(os.fsencode(tmp_path / "t.corf"), values_only=True)
    assert (fresh.pull(keys) == first.pull(keys)).all()
    train(first, exact, fresh)
    assert (exact.pull(keys) == first.pull(keys)).all()
    assert (fresh.pull(keys) != first.pull(keys)).any()


@pytest.mark.parametrize("mode", ["async", "half_async", "geo"])
def test_a_save_has_every_earlier_push_and_a_pull_sees_a_load(cluster, tmp_path, mode):
    with cluster.communicator(mode) as comm:
        table = comm.sparse_table("t", 1, optimizer=corf.Sum())
        table.push(7, [1])
        table.save(tmp_path / "t.npz")
        table.push(7, [1])
        comm.step()
        assert table.pull(7) == 2
        table.load(tmp_path / "t.npz")
        assert table.pull(7) == 1


def test_a_warm_start_leaves_the_rows_that_are_there(comm, tmp_path):
    (path := tmp_path / os.fsdecode(b"caf\xe9.csv")).write_text("key,value\n1,10\n2,20\n")
    table = comm.sparse_table("t", 1)
    table.assign(1, [5])
    table.load(path, if_absent=True)
    assert table.pull([1, 2]).tolist() == [[5], [20]]


def test_a_cut_line_and_repeated_keys_are_warned_of(comm, tmp_path):
    (path := tmp_path / "t.csv").write_text("1,0.5\n2,1.5")
    with pytest.warns(RuntimeWarning, match="t.csv': the last line has no line end") as caught:
        table = comm.restore("t", path)
    assert caught[0].filename == __file__
    path.write_text("1,0.5\n1,0.25\n")
    with pytest.warns(RuntimeWarning, match="keys repeat, in at least 1 of the 2 rows"):
        report = table.load(path)
    assert (report.unended_files, report.repeated_keys) == (0, 1)


def test_restore_creates_sparse_and_dense_tables(comm, tmp_path):
    values = np.arange(6, dtype="f4").reshape(2, 3)
    np.save(tmp_path / "m.npy", values)
    assert (comm.restore("rows", tmp_path / "m.npy").pull([0, 1]) == values).all()
    dense = comm.restore("matrix", tmp_path / "m.npy", dense=True)
    dense.save(tmp_path / "again.npy")
    assert (np.load(tmp_path / "again.npy") == values).all()
    with pytest.raises(corf.InvalidError, match="no option 'absent'"):
        comm.restore("rows", tmp_path / "m.npy", absent=True)


def test_words_go_in_and_come_back_with_a_vocabulary(comm, tmp_path):
    (tmp_path / "in.txt").write_text("1984 0.5\ncafé 1.5\n", encoding="utf-8")
    (tmp_path / "words").write_text("café\n", encoding="utf-8")
    table = comm.sparse_table("t", 1)
    table.load(tmp_path / "in.txt", keys="text", key_seed=3)
    assert table.pull(corf.keys(["1984", "café"], 3)).tolist() == [[0.5], [1.5]]
    report = table.save(tmp_path / "out", format="glove", vocab=tmp_path / "words", key_seed=3)
    assert (report.format, report.unnamed_keys) == ("glove", 1)
    assert "café 1.5\n" in (tmp_path / "out").read_text(encoding="utf-8")


def test_a_load_takes_what_a_file_cannot_say(comm, tmp_path):
    table = comm.sparse_table("t", 2)
    np.savez(tmp_path / "t.npz", a=[1], b=[2], x=np.ones((1, 2)), y=np.full((1, 2), 7.0))
    table.load(tmp_path / "t.npz", tensor="y", key_tensor="b")
    (tmp_path / "t.csv").write_text("3;1,500;2,250\n")
    table.load(tmp_path / "t.csv", decimal=",", keys="int")
    (tmp_path / "paddle").mkdir()
    (tmp_path / "paddle" / "part-000-00000").write_text("4 3 0 2.5 120 9 0.5 0.48 0.25 0.01\n")
    table.load(tmp_path / "paddle", paddle_rule="adagrad", paddle_dim=1)
    assert table.pull([2, 3, 4]).tolist() == [[7, 7], [1.5, 2.25], [0.5, 0.25]]


def test_a_later_save_can_hold_only_the_changes(comm, tmp_path):
    table = comm.sparse_table("t", 1)
    for _ in range(3):
        table.push([1, 2], [[1], [1]])
        comm.step()
    comm.step()
    step = table.save(tmp_path / "all.npz").step
    table.push(2, [1])
    comm.step()
    table.save(tmp_path / "changes.npz", since_step=step)
    assert np.load(tmp_path / "changes.npz")["keys"].tolist() == [2]


def test_a_bad_file_or_option_is_named_and_changes_nothing(comm, tmp_path):
    (path := tmp_path / "t.csv").write_text("1,10\n2,20\n3,30,40\n")
    table = comm.sparse_table("t", 1)
    with pytest.raises(corf.Error, match=r"t\.csv.*3"):
        table.load(path)
    with pytest.raises(corf.Error, match="absent"):
        table.load(tmp_path / "absent")
    for message, options in {
        "must be a path": {"path": 3},
        "NUL": {"path": "a\0"},
        "decimal must be": {"decimal": ";"},
        "floats": {"keys": "floats"},
        "parquet": {"format": "parquet"},
        "key_seed cannot be -1": {"key_seed": -1},
    }.items():
        with pytest.raises(corf.InvalidError, match=message):
            table.load(**{"path": path, **options})
    assert table.size() == 0


def test_advice_names_keywords_and_not_the_commands_options(comm, tmp_path):
    table = comm.sparse_table("t", 2)
    with pytest.raises(corf.InvalidError, match=r"o --keys\.pt.*give format=$"):
        table.save(tmp_path / "o --keys.pt")
    with pytest.raises(corf.InvalidError, match="since_step= and vocab= are for sparse"):
        comm.dense_table("d", 2).save(tmp_path / "d.npy", since_step=1)
    (tmp_path / "words").write_text("cat 1 2\n")
    with pytest.raises(corf.Error, match='give format="glove"'):
        table.load(tmp_path / "words", format="word2vec")


def test_ctrl_c_ends_a_save_and_keeps_the_older_file(comm, tmp_path):
    table = comm.sparse_table("t", 16)
    table.assign(np.arange(100_000), np.ones((100_000, 16)))
    seen = []
    table.save(path := tmp_path / "t.corf", progress=lambda *where: seen.append(where))
    assert "saving" in {stage for stage, _, _ in seen}
    older = path.read_bytes()
    table.remove(np.arange(10))
    with pytest.raises(KeyboardInterrupt):
        table.save(path, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], older)
    assert table.size() == 99_990
