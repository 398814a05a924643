from collections import Counter

import numpy as np
from hypothesis import given, strategies as st

from shardfeed.samplers.randomness import bits, derive, permutation, stable_order, uniform


def test_bits_are_splitmix64():
    # The first outputs of the reference generator for the seed 1234567.
    assert bits(1234567, np.arange(1, 4)).tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


@given(st.integers(0, 2**64 - 1), st.sampled_from([0, 1, 2, 3, 64, 65, 70_000]))
def test_a_permutation_holds_each_number_once(key, count):
    assert np.array_equal(np.sort(permutation(key, count)), np.arange(count))


def test_permutations_are_equally_likely():
    counts = Counter(tuple(permutation(derive(n), 4)) for n in range(12_000))
    assert len(counts) == 24 and 420 < min(counts.values()) < max(counts.values()) < 580


def test_uniform_draws_fill_their_range_evenly():
    counts, _ = np.histogram(uniform(derive("test"), np.arange(100_000)), 10, (0, 1))
    assert counts.sum() == 100_000 and counts.min() > 9_700 and counts.max() < 10_300


@given(st.lists(st.integers(0, 5) | st.integers(2**62, 2**62 + 2)))
def test_stable_order_is_pythons_sort(values):
    assert stable_order(np.array(values, np.int64)).tolist() == sorted(range(len(values)), key=values.__getitem__)
