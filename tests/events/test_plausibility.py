import json
import re
import tomllib
from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.events.decoding import NOON, file_rows
from worker.errors import SetupError
from worker.events.plausibility import require_plausible
from worker.settings.input import InputSettings

MOMENTS = [datetime(2025, 6, day, 18, 30, tzinfo=UTC) for day in (13, 14, 17, 22)]


def written(folder, times, kind="csv", amounts=None):
    pairs = zip(times, amounts or [5.25] * len(times), strict=True)
    if kind == "csv":
        lines = ["time,amount", *(f"{time},{amount}" for time, amount in pairs)]
    else:
        lines = [json.dumps({"time": time, "amount": amount}) for time, amount in pairs]
    (path := folder / f"a.{kind}").write_text("\n".join(lines))
    return path


def advice(path, **mapping):
    with pytest.raises(SetupError) as stop:
        require_plausible(path, InputSettings(**mapping))
    return tomllib.loads(re.search(r'input\.(\w+ = "[^"]+")', str(stop.value))[1])


@pytest.mark.parametrize("kind", ["csv", "jsonl"])
@pytest.mark.parametrize(
    "form", ["%y%m%d%H%M%S", "%Y%m%d%H%M", "%y%m%d%H%M", "%d%m%Y%H%M%S", "%d%m%y%H%M"]
)
def test_dates_in_digits_stop_with_the_format_that_reads_them(tmp_path, kind, form):
    path = written(tmp_path, [int(it.strftime(form)) for it in MOMENTS], kind)
    read = file_rows(path, **advice(path))
    assert [it["time"] for it in read] == [it.timestamp() for it in MOMENTS]


def test_seconds_from_any_start_need_only_their_unit(tmp_path):
    path = written(tmp_path, [0, 1, 7, 400])
    assert advice(path) == {"time_unit": "s"}
    require_plausible(path, InputSettings(time_unit="s"))


@pytest.mark.parametrize("stray", [0, 4102444800])
def test_stray_times_are_let_through_even_when_they_fill_the_start(tmp_path, stray):
    path = written(tmp_path, [stray] * 3000 + [int(NOON)] * 40_000)
    require_plausible(path, InputSettings())
    require_plausible(written(tmp_path, [stray, int(NOON), int(NOON)]), InputSettings())


def test_a_misdated_part_is_found_anywhere_in_a_whole_file(tmp_path):
    path = written(tmp_path, [int(NOON)] * 30_000 + [250613183000] * 10_000)
    with pytest.raises(SetupError, match=r"25% of the times.*%y%m%d%H%M%S"):
        require_plausible(path, InputSettings(), whole=True)


def test_amounts_that_are_mostly_zero_stop(tmp_path):
    require_plausible(written(tmp_path, [NOON] * 3, amounts=[0, 1, 2]), InputSettings())
    with pytest.raises(SetupError, match=r"67% of the amounts.*input\.amount"):
        require_plausible(written(tmp_path, [NOON] * 3, amounts=[0, 0, 2]), InputSettings())


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 34 * 365 * 86400), min_size=3, max_size=8),
    st.sampled_from([datetime.isoformat, datetime.timestamp, lambda it: str(it.date())]),
)
def test_true_times_never_stop_however_far_apart(tmp_path_factory, seconds, spell):
    moments = [datetime(1991, 1, 1, tzinfo=UTC) + timedelta(seconds=it) for it in seconds]
    path = written(tmp_path_factory.mktemp("times"), list(map(spell, moments)), "jsonl")
    require_plausible(path, InputSettings())
