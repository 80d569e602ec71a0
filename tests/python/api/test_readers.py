"""A short, seeded run of what scripts/fuzz does at length with the package's readers."""

import random

import pytest

from readers import any_accepts, seeds


def test_the_readers_take_their_seeds_and_refuse_mutations_only_cleanly(tmp_path):
    draws, refused = random.Random(1), 0
    for seed in seeds():
        assert any_accepts(seed, tmp_path)
        for _ in range(100):
            at = draws.randrange(len(seed))
            inserted = bytes([draws.choice(seed)]) * draws.randrange(3)
            refused += not any_accepts(seed[:at] + inserted + seed[at + draws.randrange(3) :], tmp_path)
    assert refused > 0


@pytest.mark.parametrize("data", [b"[]", b"1", b"[" * 100_000, b'{"version":1}', b'{"progress":{"run":1e30}}'])
def test_json_of_another_shape_is_refused(tmp_path, data):
    assert not any_accepts(data, tmp_path)
