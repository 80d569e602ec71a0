"""The encoding of a script's state as bytes, without pickle."""

import collections

import numpy as np
import pytest
import torch

import fedring
from fedring import _codec as codec
from training import assert_identical


def encoded(state, filling=0):
    buffers = []

    def allocate(size):
        buffers.append(memoryview(bytearray([filling]) * size))
        return buffers[-1]

    codec.encode(state, allocate)
    return buffers[0]


def test_state_comes_back_with_its_types_and_with_the_receivers_own_functions():
    plain = {1: (None, True, "ü", 2**70, float("inf")), "set": {3}, (1, 2): collections.Counter([5, 5])}
    tensors = [torch.tensor(1.5), torch.ones(0, 2), torch.arange(6).view(2, 3).T, torch.randn(3).bfloat16()]
    data = encoded({"plain": plain, "tensors": tensors, "functions": [min]})
    decoded = codec.decode(data, {"functions": [max]})
    data[:] = bytes(len(data))
    assert repr(decoded["plain"]) == repr(plain)
    assert_identical(decoded["tensors"], tensors)
    assert decoded["functions"] == [max]


def test_arrays_bytes_queues_and_sparse_tensors_come_back():
    state = [np.arange(6, dtype=">i2").reshape(2, 3).T, b"\0\xff", collections.deque([1], 5), torch.eye(2).to_sparse()]
    array, raw, queue, sparse = codec.decode(encoded(state), None)
    np.testing.assert_array_equal(array, state[0], strict=True)
    assert (raw, queue, queue.maxlen) == (b"\0\xff", state[2], 5)
    assert_identical(sparse, state[3])


def test_equal_states_give_equal_bytes_whatever_the_memory_held():
    state = [torch.ones(3, dtype=torch.int8), torch.ones(1)]
    assert encoded(state, 0) == encoded(state, 255)


def test_what_needs_pickle_is_refused_with_its_place():
    with pytest.raises(fedring.InputError, match=r"\['state'\]\[0\] is a complex"):
        encoded({"state": [1j]})


def test_state_that_is_cut_anywhere_is_an_error():
    data = encoded({"moment": torch.ones(4)})
    for size in range(len(data)):
        with pytest.raises(fedring.RunError):
            codec.decode(data[:size], None)


def test_a_dtype_that_numpy_cannot_parse_is_an_error():
    data = bytes(encoded(np.arange(3))).replace(b'"<i8"', b'"01i"')
    with pytest.raises(fedring.RunError, match="cannot be read"):
        codec.decode(memoryview(data), None)
