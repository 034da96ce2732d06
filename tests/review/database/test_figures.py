from tests.review.office import alert, event
from worker.review.database.figures import Outcomes, backlog, period
from worker.times import DAY, HOUR

NOON = 20_000 * DAY + 12 * HOUR


def test_the_leads_figures_are_those_worked_out_by_hand(office):
    cases = [  # Days ago, reason, outcome, hours to the decision.
        (40, "old", True, 99),
        (2, "burst", True, 1),
        (2, "burst", False, 2),
        (2, "amount", False, 9),
        (2, "amount", None, None),
        (0, "amount", None, None),
    ]
    for number, (days, code, fraud, hours) in enumerate(cases):
        name, opened = f"c{number}", NOON - days * DAY
        office.raise_alerts(alert(name, event(name), code=code), at=opened)
        if hours:
            office.decide(name, fraud, now=opened + hours * HOUR)
    with office.database.reading() as db:
        waiting, month = backlog(db, NOON + 60), period(db, NOON + 60, 30)
    assert (waiting.cases, waiting.oldest_s, waiting.by_owner) == (2, 2 * DAY + 60, [(None, 2)])
    assert list(waiting.by_age.values()) == [1, 0, 0, 1, 0]
    assert list(month.by_day.values()) == [Outcomes(1, 1, 2), Outcomes(), Outcomes(1, 0, 0)]
    assert [(code, it.precision) for code, it in month.by_reason] == [("amount", 0), ("burst", 0.5)]
    assert (month.median_s, month.overall.precision) == (2 * HOUR, 1 / 3)
    assert office.client().get("/lead?days=366").status_code == 200
