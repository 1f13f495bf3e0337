import array
import tracemalloc

import numpy as np
import pytest
import torch

import corf

ROWS = np.arange(6, dtype=np.float32).reshape(3, 2)


def unaligned(values):
    memory = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    memory[...] = values
    return memory


@pytest.fixture
def table(comm):
    table = comm.sparse_table("t", 2, optimizer=corf.Sum())
    table.assign([1, 2, 3], ROWS)
    return table


def test_keys_may_be_integers_in_any_form(table):
    forms = [[1, 2, 3], (1, 2, 3), range(1, 4), array.array("i", [1, 2, 3])]
    forms += [np.array([1, 2, 3], kind) for kind in ("i1", "u2", "i4", ">i8", ">u8", "u8", object)]
    forms += [np.array([3, 9, 2, 9, 1])[::-2], unaligned(np.array([1, 2, 3]))]
    forms += [torch.tensor([1, 2, 3], dtype=kind) for kind in (torch.int32, torch.int64)]
    forms += [torch.tensor([[1, 9], [2, 9], [3, 9]])[:, 0]]
    for keys in forms:
        np.testing.assert_array_equal(table.pull(keys), ROWS, err_msg=repr(keys))


def test_rows_follow_the_shape_of_the_keys(table):
    keys = np.array([[3, 1, 1], [2, 3, 1]])
    np.testing.assert_array_equal(table.pull(keys), ROWS[keys - 1])
    np.testing.assert_array_equal(table.pull(keys.T), ROWS[keys.T - 1])
    assert table.pull(2).tolist() == [2, 3]
    assert table.pull([]).shape == (0, 2)
    assert table.pull(np.zeros((4, 0), int)).shape == (4, 0, 2)
    table.push([], [])


def test_all_64_bits_count_whatever_the_sign(table):
    table.assign([-1, 2**63, 2**63 + 1], ROWS)
    np.testing.assert_array_equal(table.pull([2**64 - 1, -(2**63), 2**63 + 1]), ROWS)
    np.testing.assert_array_equal(table.pull(np.array([2**64 - 1, 2**63, 2**63 + 1], "u8")), ROWS)
    np.testing.assert_array_equal(table.pull(np.array([-1], "i1")), ROWS[:1])


def test_what_is_no_key_is_refused(table):
    for keys in ([1.0], np.ones(1), torch.ones(1), [True], ["a"], [None], {1}, [1, 2.5]):
        with pytest.raises(corf.InvalidError, match="keys must be integers"):
            table.pull(keys)
    with pytest.raises(corf.InvalidError, match="18446744073709551616 does not fit"):
        table.pull([2**64])
    with pytest.raises(corf.InvalidError, match="do not form an array"):
        table.pull([[1], [2, 3]])


def test_values_may_be_numbers_in_any_form(table):
    forms = [ROWS.tolist(), np.asfortranarray(ROWS), np.repeat(ROWS, 2, 1)[:, ::2], unaligned(ROWS)]
    forms += [ROWS.astype(kind) for kind in ("f2", "f8", ">f4", "i8")]
    forms += [torch.tensor(ROWS, dtype=kind) for kind in (torch.bfloat16, torch.float64)]
    forms += [torch.tensor(ROWS, requires_grad=True), torch.tensor(ROWS.T.copy()).T]
    for number, values in enumerate(forms, 1):
        keys = np.arange(3) + 10 * number
        table.assign(keys, values)
        np.testing.assert_array_equal(table.pull(keys), ROWS, err_msg=repr(values))


def test_bad_values_are_refused_whole(comm, table):
    for values in (ROWS + 1j, ROWS.astype(str), np.where(ROWS == 5, np.nan, 1)):
        with pytest.raises(corf.InvalidError):
            table.push([1, 2, 3], values)
    comm.step()
    np.testing.assert_array_equal(table.pull([1, 2, 3]), ROWS)


def test_a_wrong_shape_shows_both(comm, table):
    dense = comm.dense_table("d", (3, 2))
    for call in (
        lambda values: table.push([1, 2, 3], values),
        lambda values: table.assign([1, 2, 3], values),
        lambda values: table.pull([1, 2, 3], out=values),
        lambda values: comm.dense_table("e", (3, 2), init=values),
        dense.push,
        dense.assign,
        dense.pull,
    ):
        with pytest.raises(corf.InvalidError, match=r"shape \(3, 2\), not \(2, 3\)"):
            call(ROWS.reshape(2, 3))


def test_out_and_found_are_filled_in_any_layout(table):
    outs = [np.zeros((3, 2), "f4"), np.zeros((3, 2)), np.zeros((3, 4), "f4")[:, ::2]]
    outs += [torch.zeros(3, 2), torch.zeros(2, 3).T, torch.zeros(3, 2, dtype=torch.bfloat16)]
    for out in outs:
        assert table.pull([1, 2, 3], out=out) is out
        assert out.tolist() == ROWS.tolist()
    for found in (np.ones(2, bool), np.ones(4, bool)[::2], torch.ones(2, dtype=torch.bool)):
        table.pull([7, 1], found=found)
        assert found.tolist() == [False, True]


def test_an_out_that_cannot_take_the_rows_is_refused(table):
    for out in (np.zeros((1, 2), int), [[0.0, 0.0]], np.broadcast_to(np.float32(0), (1, 2))):
        with pytest.raises(corf.InvalidError, match="`out`"):
            table.pull([1], out=out)


def test_arrays_that_fit_are_not_copied(table):
    keys, rows = np.arange(100_000), np.ones((100_000, 2), np.float32)

    def bytes_allocated(keys, rows):
        tracemalloc.start()
        table.push(keys, rows)
        table.pull(keys, out=rows)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak

    assert bytes_allocated(keys, rows) < 50_000
    assert bytes_allocated(keys.view("u8"), rows) < 50_000
    assert bytes_allocated(torch.from_numpy(keys), torch.from_numpy(rows)) < 50_000
    assert bytes_allocated(keys.astype("i4"), rows) > 800_000


def test_keys_are_xxh3_of_the_bytes():
    assert corf.keys([""]).view("u8").tolist() == [0x2D06800538D394C2]
    assert corf.keys(["é"]) == corf.keys([b"\xc3\xa9"])
    assert len({*corf.keys(["a", "a\0", "a\0b"]), *corf.keys(["a"], seed=1)}) == 4
    flat = corf.keys(word for word in "abcd")
    assert flat.dtype == np.int64
    np.testing.assert_array_equal(corf.keys([["a", "b"], ["c", "d"]]), flat.reshape(2, 2))
    np.testing.assert_array_equal(corf.keys(np.array(list("abcd"))), flat)
    assert corf.keys("abcd").shape == ()
    assert corf.keys([]).shape == (0,)
    with pytest.raises(corf.InvalidError, match="not int"):
        corf.keys(["a", 1])
