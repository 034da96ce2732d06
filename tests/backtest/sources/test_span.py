import pytest

from worker.backtest.sources.span import Bound, ScoreFrom, Span
from worker.errors import SetupError


@pytest.mark.parametrize(
    ("text", "bound"),
    [
        ("500", Bound(offset=500)),
        ("0=5, 2=7", Bound(offsets={0: 5, 2: 7})),
        ("1970-01-02", Bound(time=86400)),
        ("1970-01-01 02:00+01:00", Bound(time=3600)),
    ],
)
def test_a_bound_is_a_time_or_offsets(text, bound):
    assert Bound.parse(text, "--from") == bound


@pytest.mark.parametrize("text", ["01/02/2024", "yesterday", "-5", ""])
def test_anything_else_is_refused_with_an_example(text):
    with pytest.raises(SetupError, match=r"--from .* such as"):
        Bound.parse(text, "--from")


@pytest.mark.parametrize("ends", [("9", "9"), ("2025-02-01", "2025-01-01")])
def test_a_span_cannot_end_before_it_starts(ends):
    with pytest.raises(SetupError, match="after --from"):
        Span(*(Bound.parse(end, "") for end in ends))


@pytest.mark.parametrize(
    ("text", "end"), [(None, 100), ("25%", 200), ("2m", 220), ("1970-01-01T00:05Z", 300)]
)
def test_score_from_is_a_share_a_duration_or_a_time(text, end):
    assert ScoreFrom.parse(text).resolve([100.0, 200, 900, 999].__getitem__, 4) == end
