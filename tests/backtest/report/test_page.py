from contextlib import contextmanager

import polars as pl

from tests.backtest.history import backtest, traffic
from worker.backtest.label_delay import Feedback
from worker.backtest.money_terms import MoneyTerms
from worker.backtest.report.money_wording import amount
from worker.backtest.report.wording import percent

VOLUMES = {"alerts", "threshold", "risk", "contour"}
MARKUP = "</script><script>document.title='run'</script><img src=x><a href='x'>[red]"


@contextmanager
def opened(browser, result):
    """The report, once drawn offline. It must log no error and ask for no other file."""
    page, faults = browser.new_page(offline=True), []
    address = (result.folder / "report.html").as_uri()
    page.on("pageerror", faults.append)
    page.on("console", lambda line: line.type == "error" and faults.append(line.text))
    page.on("request", lambda request: request.url != address and faults.append(request.url))
    page.goto(address)
    if page.locator(".chart").count():
        page.wait_for_selector("body.drawn")
    yield page
    page.close()
    assert not faults


def drawn(page):
    charts = page.locator(".chart:has(.trace, .contour)").all()
    assert len(charts) == page.locator(".chart").count()
    return {chart.get_attribute("id").removeprefix("chart-") for chart in charts}


def test_the_report_draws_every_chart_and_shows_the_metrics(browser, tmp_path):
    result = backtest(tmp_path, traffic(), feedback=Feedback(1800, 3600), money=MoneyTerms(5))
    with opened(browser, result) as page:
        assert drawn(page) == {*VOLUMES, "money", "curve", "precision", "recall"}
        assert page.inner_text(".tile b") == percent(result.metrics["recall"])
        assert page.inner_text("#rates .ours td >> nth=1") == str(result.metrics["alerts"])
        assert "Without feedback" in page.text_content("#chart-precision .legend")
        assert page.inner_text(".tile >> nth=4 >> b") == amount(result.metrics["money"]["net"])
        assert result.provenance["input"]["files"][0]["sha256"] in page.inner_text("#provenance")
        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth == 360")
        worst = max(result.alerts, key=lambda alert: alert["risk"])
        assert worst["reasons"][0]["text"] in page.inner_text(".alerts tbody tr")


def test_without_labels_it_shows_volumes_and_users_text_stays_text(browser, tmp_path):
    rows = traffic().select(
        "id",
        "time",
        card=MARKUP + pl.col("card"),
        merchant=pl.lit(MARKUP),
        category=MARKUP + pl.col("category"),
        features=pl.struct(pl.col("amount").alias(MARKUP), pl.col("amount").sqrt().alias("<b>")),
    )
    with opened(browser, backtest(tmp_path, rows)) as page:
        assert drawn(page) == VOLUMES
        assert "Without labels" in page.inner_text(".caveats")
        assert MARKUP in page.inner_text(".alerts")
        assert MARKUP in page.text_content("#chart-contour")
        assert "<img src=x>" in page.inner_text("#segments").lower()
        assert page.locator("main img, main a, main script").count() == 0
        assert page.title() != "run"


def test_a_tiny_file_gets_a_report_that_says_why_nothing_was_scored(browser, tmp_path):
    with opened(browser, backtest(tmp_path, traffic()[:3])) as page:
        assert "warm-up" in page.inner_text(".caveats")
        assert not drawn(page)
