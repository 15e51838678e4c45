from hypothesis import given
from hypothesis import strategies as st

from promptmix.models.backend import Query
from promptmix.models.torch_backend import BatchLimits, batches

SHAPES = st.lists(st.tuples(st.integers(1, 30), st.integers(1, 10), st.integers(1, 5)))


def query(length, room, choices):
    return Query((0,) * length, room, ((0,) * room,) * choices)


def test_the_longest_come_first_and_choices_count():
    queries = [query(2, 1, 2), query(9, 1, 2), query(3, 2, 10), query(8, 1, 2)]

    assert list(batches(queries, BatchLimits(tokens=24))) == [[1, 3], [2], [0]]


@given(SHAPES, st.integers(1, 200), st.integers(1, 6), st.booleans())
def test_each_query_is_in_one_batch_within_the_limits(shapes, tokens, inputs, may_pad):
    found = list(batches([query(*s) for s in shapes], BatchLimits(tokens, inputs, 32, may_pad)))

    assert sorted(index for batch in found for index in batch) == list(range(len(shapes)))
    for batch in (batch for batch in found if len(batch) > 1):
        lengths, rooms, choices = zip(*(shapes[index] for index in batch), strict=True)
        assert len(batch) <= inputs
        assert len(batch) * max(lengths) + sum(choices) * max(rooms) <= tokens
        assert max(lengths) + max(rooms) <= 32
        assert may_pad or len(set(lengths)) == 1
