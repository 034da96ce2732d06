from datetime import UTC

from hypothesis import given
from hypothesis import strategies as st

from worker.events.extract.raw_columns import RawColumn

scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**64 - 1)
    | st.floats(allow_nan=False)
    | st.text(max_size=300)
    | st.binary()
    | st.datetimes(timezones=st.just(UTC))
)
values = st.recursive(
    scalars, lambda it: st.lists(it) | st.dictionaries(st.text(), it), max_leaves=20
)


@given(st.lists(values))
def test_values_come_back_from_a_column_as_they_went_in(given_values):
    back = RawColumn.of(given_values).tolist()
    assert back == given_values
    assert list(map(type, back)) == list(map(type, given_values))


def test_absent_rows_take_the_values_of_another_buffer():
    merged = RawColumn.of(["a", None, None]).otherwise(RawColumn.of([1, "bb", None]))
    assert merged.tolist() == ["a", "bb", None]
