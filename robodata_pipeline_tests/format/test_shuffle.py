import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from robodata_pipeline.format.shuffle import Shuffle


@given(st.integers(1, 5000), st.integers(0, 2**32))
def test_it_is_a_permutation_with_an_inverse(size, seed):
    shuffle, places = Shuffle(size, seed), np.arange(size)
    items = shuffle.items_at(places)
    assert sorted(items) == list(places)
    assert list(shuffle.places_of(items)) == list(places)
    assert list(shuffle.items_at(places[size // 2 :])) == list(items[size // 2 :])


def test_neighbours_and_seeds_are_unrelated():
    places = np.arange(100_000)
    one, other = (Shuffle(len(places), seed).items_at(places) for seed in (0, 1))
    for a, b in ((places, one), (one[1:], one[:-1]), (one, other)):
        assert abs(np.corrcoef(a, b)[0, 1]) < 0.015


def test_every_item_is_as_likely_to_come_first():
    firsts = [Shuffle(5, seed).items_at(np.arange(1))[0] for seed in range(1000)]
    assert np.bincount(firsts).min() > 160
