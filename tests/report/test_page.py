"""The page in a real browser."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote

import pytest
from playwright.sync_api import Error, sync_playwright

from tests.report.runs import HOSTILE

pytestmark = pytest.mark.slow  # These tests share reports that take seconds to draw.

# Whatever sticks out of the window without a scrolling box around it.
OVERFLOWING = """() => [...document.querySelectorAll("body *")]
    .filter((each) => !each.parentElement.closest(".scroll, svg"))
    .filter((each) => each.getBoundingClientRect().right > innerWidth)
    .map((each) => each.outerHTML.slice(0, 80))"""
DECODED = """async (image) => {
    const copy = new Image();
    copy.src = image.getAttribute("href");
    await copy.decode();
    return copy.naturalWidth;
}"""


@pytest.fixture(scope="module")
def browser():
    installed = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright:
        try:
            launched = playwright.chromium.launch(executable_path=installed)
        except Error:
            if installed or os.environ.get("CI"):
                raise
            pytest.skip("needs chromium: install it, or run `playwright install chromium`")
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a report's page offline, alone in a folder. It must load nothing else, and log no error."""
    context, events = browser.new_context(offline=True), []
    alone = tmp_path / "index.html"

    def open_page(report):
        shutil.copy(report / "index.html", alone)
        page = context.new_page()
        page.on("request", lambda request: request.url.startswith("data:") or events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(event))
        page.goto(alone.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach((each) => each.open = true)")
        return page

    yield open_page
    context.close()
    assert events == [alone.as_uri()]


def test_it_opens_with_the_answers_and_holds_its_figures(visit, full_report):
    page = visit(full_report)
    first = page.locator("main section").first.inner_text()
    assert 0 < first.index("custom-cpu is the fastest correct") < first.index("ignite is wrong for accuracy")
    assert page.inner_text("#adoption").startswith(
        'metric = mb.create("accuracy", "custom-cpu", num_classes=10)'
    )
    widths = [image.evaluate(DECODED) for image in page.locator("figure image").all()]
    assert len(widths) == len(list(full_report.glob("figures/*.svg")))
    assert min(widths) > 300
    assert "print('the reproducer')" in page.inner_text("#failures")
    assert "it was skipped" in page.inner_text("#skipped")
    assert "metricbench run test.toml" in page.inner_text("#environment")


def test_every_link_leads_somewhere(visit, full_report):
    page = visit(full_report)
    links = page.eval_on_selector_all("a", "(all) => all.map((each) => each.getAttribute('href'))")
    assert {".gz", ".py", ".pdf", ".csv", ".tex"} <= {Path(link).suffix for link in links}
    for link in links:
        assert page.locator(link).count() == 1 if link[0] == "#" else (full_report / unquote(link)).is_file()


def test_tables_sort_by_value_with_the_unranked_last(visit, full_report):
    table = visit(full_report).locator(".case table").first
    names = table.locator("tbody td:first-child")
    table.get_by_role("button", name="implementation").click()
    assert names.all_inner_texts() == sorted(names.all_inner_texts())
    table.get_by_role("button", name="median").click()
    ascending = names.all_inner_texts()
    assert ascending[:2] + ascending[-3:] == [
        "plain-read",
        "custom-cpu",
        "ignite †",
        "torchmetrics †",
        "mine",
    ]
    table.get_by_role("button", name="median").press("Enter")
    assert names.all_inner_texts() == [*ascending[-2::-1], "mine"]


@pytest.mark.parametrize("report", ["full_report", "hostile_report"])
def test_nothing_overflows_on_a_desktop_or_a_phone(visit, request, report):
    page = visit(request.getfixturevalue(report))
    for width in (1280, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate(OVERFLOWING) == []


def test_users_text_stays_text(visit, hostile_report):
    page = visit(hostile_report)
    assert page.locator("script").count() == 1
    text = page.inner_text("body")
    assert all(name in text for name in (*HOSTILE[:4], r"\u202eevil", "</pre><script>alert(2)</script>"))
    assert "\u202e" not in text
    assert all(image.evaluate(DECODED) for image in page.locator("figure image").all())
    assert (hostile_report / unquote(page.get_attribute(".failure a", "href"))).name == "a #?.py"
