import random

from tests.review.office import START, event
from worker.review.database import events
from worker.review.database.tables import signed_key


def test_a_cards_events_are_found_in_time_order_across_blocks(office, monkeypatch):
    monkeypatch.setattr(events, "BLOCK_EVENTS", 16)
    rng = random.Random(0)
    hours = rng.sample(range(200), 200)
    sent = [event(f"e{hour}", hour, card=f"tok_{hour % 3}") for hour in hours]
    for first in range(0, 200, 50):
        office.take_in("events", sent[first : first + 50])
    with office.database.reading() as db:
        for _ in range(20):
            hour, before, after = rng.randrange(200), rng.randrange(40), rng.randrange(40)
            window = events.events_around(
                db, signed_key("tok_0"), START + 3600 * hour, before, after
            )
            old = [it for it in range(0, 200, 3) if it < hour]
            new = [it for it in range(0, 200, 3) if it >= hour]
            wanted = old[max(len(old) - before, 0) :] + new[:after]
            assert [it.fields["id"] for it in window.events] == [f"e{it}" for it in wanted]
            assert window[1:] == (len(old) > before, len(new) > after)
        assert events.find_event(db, signed_key(sent[0]["id"])).fields == sent[0]


def test_a_repeated_event_is_listed_once_as_it_first_came(office):
    office.take_in("events", [event("a", amount=1), event("a", amount=2)])
    with office.database.reading() as db:
        window = events.events_around(db, signed_key("tok_a"), START, 5, 5)
        assert [it.fields["amount"] for it in window.events] == [1]
        assert events.find_event(db, signed_key("a")).fields["amount"] == 1
