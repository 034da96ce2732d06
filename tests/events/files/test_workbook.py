import zipfile
from datetime import date, datetime, time

import pytest
import xlsxwriter

from tests.events.decoding import NOON, causes, file_rows, read
from worker.errors import SetupError
from worker.settings.input import InputSettings
from worker.tools.send_feedback import read_labels

HEADER = ["time", "card", "amount"]
AT_NOON = datetime.fromisoformat("2026-03-09T12:00")
ONE_EVENT = [HEADER, [AT_NOON, "a", 7.5]]


@pytest.fixture
def workbook(tmp_path):
    def write(**sheets):
        path = tmp_path / "[a].xlsx"
        with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy hh:mm"}) as book:
            for name, rows in sheets.items():
                sheet = book.add_worksheet(name)
                for at, row in rows.items() if isinstance(rows, dict) else enumerate(rows):
                    sheet.write_row(at, 0, row)
        return path

    return write


@pytest.mark.parametrize(
    "when", [AT_NOON, "2026-03-09T12:00:00Z", "9 Mar 2026 12:00 PM", int(NOON), int(NOON) * 10**6]
)
def test_a_sheet_with_a_title_gaps_and_a_total_gives_its_events(workbook, when):
    rows = [
        ["Spending; March"],
        [],
        [None, *HEADER],
        [],
        [None, when, 41, 7.5],
        ["Total", *[None] * 2, 7.5],
    ]
    (chunk,) = read(workbook(Empty=[], March=rows), encoding="utf-16", separator=";")
    events = chunk.events
    assert (list(events.time), events.texts("card"), list(events.amount)) == ([NOON], ["41"], [7.5])
    assert (chunk.skipped, chunk.rejected) == ({"blank_row": 1, "total_row": 1}, [])


@pytest.mark.parametrize(("clock", "hours"), [(time(12), 0), (time(0), -12), ("1:00 pm", 1)])
def test_a_date_and_a_time_of_day_may_be_two_cells(workbook, clock, hours):
    path = workbook(A=[["Day", "At", "amount"], [date(2026, 3, 9), clock, 1]])
    assert file_rows(path, time=["Day", "At"])[0]["time"] == NOON + 3600 * hours


def test_the_decimal_mark_is_for_text_and_leaves_numeric_cells_alone(workbook):
    path = workbook(A=[["amount"], [1.234], ["1.234"], ["2,50"]])
    assert [it["amount"] for it in file_rows(path, decimal=",")] == [1.234, 1234, 2.5]


def test_a_long_id_is_rejected_as_a_number_and_kept_as_text(workbook):
    ids = [123456789012345, 7000000000000012, "7000000000000012", "007"]
    (chunk,) = read(workbook(A=[["id", "amount"], *([it, 1] for it in ids)]), tokens="id")
    assert causes(chunk) == [(1, "rounded_id")]
    assert chunk.events.texts("id") == ["123456789012345", "7000000000000012", "007"]


def test_among_several_sheets_the_user_chooses(workbook):
    path = workbook(March=ONE_EVENT, April=[HEADER, [AT_NOON, "b", 9]])
    for choice in ((), "May", ["March", "April"]):
        with pytest.raises(SetupError, match=r"March.*April.*input\.sheet"):
            read(path, sheet=choice)
    assert [it["card"] for it in file_rows(path, sheet="April")] == ["b"]


def test_chargebacks_may_come_as_a_workbook(workbook):
    path = workbook(A=[["Chargebacks"], ["ID", "Known at"], [81, AT_NOON], [], ["tx_9", None]])
    verdicts = read_labels(path, InputSettings(), "chargeback", fraud=True)
    found = [(it.id, it.known_at and it.known_at.timestamp()) for it in verdicts]
    assert found == [("81", NOON), ("tx_9", None)]


def test_a_stray_cell_far_away_is_refused_before_it_fills_memory(workbook):
    with pytest.raises(SetupError, match=r"spans over .* cells"):
        read(workbook(A={0: HEADER, 200_000: [*[None] * 99, "x"]}))


def test_a_workbook_that_unpacks_past_the_limit_is_refused(workbook):
    path = workbook(A=ONE_EVENT)
    with (
        zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as part,
    ):
        for _ in range(257):
            part.write(bytes(2**20))
    with pytest.raises(SetupError, match="256 MiB"):
        read(path)


def test_an_empty_or_damaged_workbook_or_another_archive_is_refused(workbook):
    with pytest.raises(SetupError, match="is empty"):
        read(workbook(A=[]))
    path = workbook(A=ONE_EVENT)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(SetupError, match="damaged"):
        read(path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("events.csv", "amount\n1\n")
    with pytest.raises(SetupError, match="unpack it"):
        read(path)
