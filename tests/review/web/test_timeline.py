from hypothesis import given
from hypothesis import strategies as st

from worker.review.database.case_file import Line
from worker.review.database.events import Event
from worker.review.database.labels import Label
from worker.review.web.timeline import draw_timeline


def line(time, amount, alert=None, label=None, **fields):
    return Line(Event(1, 1, time, {"amount": amount, "currency": "EUR", **fields}), alert, label)


def test_usual_spending_is_that_of_earlier_ordinary_purchases_in_the_main_currency():
    ordinary = [line(hour, 10 * hour) for hour in range(1, 6)]
    others = [
        line(6, 900, approved=False),
        line(7, 900, currency="JPY"),
        line(8, -900),
        line(9, 900, alert="an earlier alert"),
        line(10, 900, label=Label(1, True, "event", 0, 0)),
        line(11, 900, alert="this case's"),
        line(12, 900),
    ]
    usual = draw_timeline(ordinary + others, [11]).usual
    assert (usual.purchases, usual.median) == (5, 30)


@given(st.lists(st.tuples(st.floats(-6e10, 2.5e11), st.floats(-1e300, 1e300)), min_size=1))
def test_every_event_is_drawn_inside_the_picture(events):
    lines = [line(*it) for it in sorted(events)]
    timeline = draw_timeline(lines, [lines[-1].event.time])
    assert len(timeline.whole.dots) == len(lines)
    for panel in filter(None, (timeline.whole, timeline.close_up)):
        assert all(0 <= dot.x <= 100 and 0 <= dot.y <= 180 for dot in panel.dots)
        assert len(panel.ticks) <= 6
    assert len(timeline.scale.ticks()) <= 7
