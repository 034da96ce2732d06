"""Measure the review page with a large store: each page's time, and the rate of intake.

    python -m benchmarks.review [--events 10000000] [--cases 100000] [--postgresql]

The store is filled without Kafka, by the functions that the page itself writes with. One simulated
event in 50 gets a made-up alert, over 30 days. Analysts have decided half of the cases. One card
has 1% of the events, and one attack has 5,000 cards. Then the real command serves that store, and
reads a backlog from a real broker while the pages are asked for again.
"""

import argparse
import os
import signal
import time
from collections import defaultdict
from contextlib import ExitStack, closing
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx2
import msgspec
import numpy as np
import polars as pl
from sqlalchemy import func, select

from benchmarks.timing import print_table
from tests.servers import KafkaServer, PostgresServer, RedisServer
from tests.stream.rig import Rig, until
from worker.demo.simulator import EVENTS_PER_CARD_DAY, Simulator
from worker.detection.features.catalog import FEATURES
from worker.events.card_names import CardNames
from worker.events.decoder import Decoder
from worker.review.database import tables
from worker.review.database.connection import Database
from worker.review.database.desk import Desk
from worker.review.database.events import add_events
from worker.review.database.filing import NewAlert, file_alerts
from worker.review.web.wording import key_text
from worker.settings.input import InputSettings
from worker.times import DAY

DAYS, ATTACK_CARDS, BUSY_CARD = 30, 5000, "tok_busy"
ATTACK = "a" * 24
ANALYSTS = [f"analyst{number}" for number in range(12)]
REASON = "A made-up reason, which is about as long as the ones that the worker gives"


def simulated(events, seed):
    cards = max(int(events / DAYS / EVENTS_PER_CARD_DAY), 1)
    return Simulator(cards=cards, events=events, days=DAYS, attacks=0, seed=seed)


def fill(database, events, cases):
    """Store the events, with two alerts for each case."""
    rng, numbers, now = np.random.default_rng(0), count(), time.time()
    settings = InputSettings()
    decoder, done = Decoder(settings, CardNames(settings, may_number=False)), 0
    for traffic in simulated(events, seed=0):
        busy = pl.int_range(pl.len()) % 100 == 1
        frame = traffic.frame.with_columns(
            card=pl.when(busy).then(pl.lit(BUSY_CARD)).otherwise("card")
        )
        texts, zeros = frame.write_ndjson().splitlines(), np.zeros(len(frame), np.int64)
        batch = decoder.decode(list(map(str.encode, texts)), zeros, zeros, ()).events
        keys = (column.view(np.int64).tolist() for column in (batch.id, batch.card))
        rows = list(zip(*keys, batch.time.tolist(), [int(now)] * len(texts), texts, strict=True))
        due = (done + len(rows)) * cases // events - done * cases // events
        raised_at = now - DAYS * DAY * (1 - (done + np.arange(len(rows))) / events)
        done += len(rows)
        with database.writing() as db:
            add_events(db, rows)
            file_alerts(db, list(made_up_alerts(rows, raised_at, due, numbers, rng)), now)
    add_hard_cases(database, rows, numbers, now)


def made_up_alerts(rows, raised_at, cases, numbers, rng):
    """Two alerts for each of `cases` new cases. The second is on a copy of the first's event."""
    for row in np.sort(rng.choice(len(rows) // 2, cases, replace=False)) * 2:
        case_id, event = rng.bytes(12).hex(), msgspec.json.decode(rows[row][-1])
        for fields in (event, event | {"id": f"{event['id']}_again"}):
            risk, code = 2.7 + rng.exponential(0.8), FEATURES[rng.integers(25)].name
            yield alert(next(numbers), case_id, risk, raised_at[row], rows[row][2], fields, code)


def alert(number, case_id, risk, raised_at, event_time, event, code="amount_vs_card"):
    reasons = [{"code": code, "text": REASON}] * 3
    return NewAlert(f"{number:024x}", case_id, False, risk, raised_at, event_time, event, reasons)


def add_hard_cases(database, rows, numbers, now):
    events = [(row[2], msgspec.json.decode(row[-1])) for row in rows[5::2][:ATTACK_CARDS]]
    alerts = [alert(next(numbers), ATTACK, 3.0, now, *it) for it in events]
    busy = alert(next(numbers), "b" * 24, 3.0, now, rows[1][2], msgspec.json.decode(rows[1][-1]))
    with database.writing() as db:
        file_alerts(db, [*alerts, busy], now)


def work_cases(database):
    """Decide every second case, with its verdicts taken as sent, and assign one in ten."""
    rng, cases = np.random.default_rng(1), tables.cases
    with database.writing() as db:
        ordinary = select(cases.c.id, cases.c.opened_at).where(cases.c.alerts == 2)
        for index, (case_id, opened_at) in enumerate(db.execute(ordinary).all()):
            at = min(opened_at + rng.exponential(7200), time.time())
            desk = Desk(db, ANALYSTS[rng.integers(len(ANALYSTS))], at, 0)
            if index % 2:
                desk.decide(case_id, 0, 2, fraud=bool(rng.random() < 0.3))
            elif index % 10 == 0:
                desk.assign(case_id, 0, desk.analyst)
        db.execute(tables.verdicts.update().values(sent=True))


def addresses(database, rng):
    """For each kind of page, a function that gives an address. Cases and cards differ each time."""
    with database.reading() as db:
        cases = db.execute(select(tables.cases.c.id, tables.cases.c.card)).all()

    def any_case():
        return cases[rng.integers(len(cases))]

    fixed = {
        "Queue": "/",
        "Queue, its refresh": "/?live=1",
        "Queue, last page": f"/?page={len(cases) // 101}",
        "Queue, filtered and by age": "/?view=free&risk=4&reason=amount_vs_card&sort=oldest",
        "Closed cases": "/?view=closed",
        "All cases": "/?view=all",
        "Search for an unflagged event": "/?view=all&q=tx_3",
        "Search that matches every card": "/?view=all&q=tok",
        "Case on a very busy card": f"/cases/{'b' * 24}",
        "Attack": f"/cases/{ATTACK}",
        "Next case": "/next",
        "Overview": "/lead?days=90",
    }
    return {name: (lambda path=path: path) for name, path in fixed.items()} | {
        "Search for a card": lambda: f"/?view=all&q={any_case().card}",
        "Case": lambda: f"/cases/{any_case().id}",
        "Card": lambda: f"/cards/{key_text(tables.signed_key(any_case().card))}",
    }


def cpu_s(pid):
    """The CPU time of a process's living threads, on Linux."""
    threads = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9


def time_pages(client, pages, pid, go_on):
    """Ask for the pages in turn, and decide a case, for as long as `go_on(rounds)`."""
    spent = defaultdict(list)

    def timed(name, method, path, **options):
        start, cpu = time.perf_counter(), cpu_s(pid)
        answer = client.request(method, path, **options).raise_for_status()
        spent[name].append((time.perf_counter() - start, cpu_s(pid) - cpu))
        return answer

    while go_on(len(spent["Queue"])):
        for name, address in pages.items():
            timed(name, "GET", address())
        top = client.get("/next?view=free&sort=oldest").url
        form = {"do": "genuine", "version": 0, "seen": 2}
        timed("Deciding, and the next case", "POST", top, data=form)
    return {name: 1000 * np.array(times) for name, times in spent.items()}


def stored_events(database):
    with database.reading() as db:
        return db.scalar(select(func.max(tables.events.c.number)))


def drain(rig, review, database, simulator, meanwhile):
    """Queue a backlog while the command is paused, and time it from its first stored batch."""
    first = stored_events(database)
    end = first + simulator.events
    review.signal(signal.SIGSTOP)
    for traffic in simulator:
        rig.send(zip(traffic.keys(), traffic.values(), strict=True))
    review.signal(signal.SIGCONT)
    taken = end - until(lambda: (now := stored_events(database)) > first and now)
    start, cpu = time.perf_counter(), cpu_s(review.pid)
    result = meanwhile(lambda *_: stored_events(database) < end)
    took, spent = time.perf_counter() - start, cpu_s(review.pid) - cpu
    print(f"Took in {taken / took:,.0f} events a second, and {taken / spent:,.0f} a CPU second")
    return result


def measure(rig, database, backlog):
    pages, review = addresses(database, np.random.default_rng(2)), rig.start("review")
    url, ours = review.await_event("review_started")[0]["url"], {"Sec-Fetch-Site": "same-origin"}
    client = httpx2.Client(base_url=url, follow_redirects=True, timeout=60, headers=ours)
    ask = partial(time_pages, client, pages, review.pid)
    quiet = ask(lambda rounds: rounds < 20)
    start = time.perf_counter()
    lines = client.get("/cases.csv?view=all").text.count("\n")
    print(f"Exported {lines - 1:,} cases in {time.perf_counter() - start:.1f} s")
    intake = partial(drain, rig, review, database)
    intake(simulated(backlog, 1), lambda busy: until(lambda: not busy(), timeout_s=3600))
    print("With pages asked for without a pause:")
    busy = intake(simulated(backlog, 2), ask)
    print(f"Peak memory {review.peak_bytes() / 1e6:,.0f} MB, load average {os.getloadavg()[0]:.1f}")
    header = ["Page", "Median", "Slowest", "CPU, median", "During intake, median", "Slowest"]
    print_table("Milliseconds", header, (table_row(it, quiet[it], busy[it]) for it in quiet))


def table_row(name, quiet, busy):
    (wall, cpu), (busy_wall, _) = quiet.T, busy.T
    figures = np.median(wall), wall.max(), np.median(cpu), np.median(busy_wall), busy_wall.max()
    return [name, *map(round, figures)]


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=10_000_000)
    parser.add_argument("--cases", type=int, default=100_000)
    parser.add_argument("--backlog", type=int, default=500_000)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the SQLite store for reuse")
    return parser.parse_args()


def main():
    options = parse_options()
    with ExitStack() as stack:
        folder = options.keep or Path(stack.enter_context(TemporaryDirectory()))
        url = f"sqlite:///{folder}/review.db"
        if options.postgresql:
            url = stack.enter_context(PostgresServer(durable=True)).new_database()
        database = stack.enter_context(closing(Database(url)))
        if not stored_events(database):
            fill(database, options.events, options.cases)
            work_cases(database)
        if not options.postgresql:
            size = (folder / "review.db").stat().st_size
            print(f"{stored_events(database):,} events take {size / 1e9:.1f} GB")
        servers = map(stack.enter_context, (KafkaServer(quick_start=False), RedisServer()))
        overrides = {"review.database": url, "review.port": 0}
        rig = stack.enter_context(Rig(*servers, folder, 4, overrides))
        rig.kafka.create_topic(rig.feedback_topic)
        measure(rig, database, options.backlog)


if __name__ == "__main__":
    main()
