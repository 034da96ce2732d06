"""An analyst's browser tab."""

from contextlib import contextmanager

from playwright.sync_api import expect

expect.set_options(timeout=60_000)


@contextmanager
def tab(browser, url, analyst, **options):
    """A tab of the analyst's own. No script may fail, and nothing may come from elsewhere."""
    context, faults = browser.new_context(base_url=url, **options), []
    context.add_cookies([{"name": "review_analyst", "value": analyst, "url": url}])
    context.set_default_timeout(60_000)
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
    page.on("request", lambda it: it.url.startswith(url) or faults.append(it.url))
    page.goto(url)
    yield page
    context.close()
    assert not faults


def press(page, key):
    """Press a key that leads to another page, and wait for that."""
    with page.expect_navigation():
        page.keyboard.press(key)


def write(page, key, text):
    """Go to a text box by its key, and type."""
    page.keyboard.press(key)
    page.keyboard.insert_text(text)
