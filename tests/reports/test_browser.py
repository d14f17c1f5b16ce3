"""The page in a real Chromium."""

import shutil
from itertools import combinations
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from leak.reports.page import write_report
from tests.reports import records

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="chromium is not on PATH")
BOXES = "names => names.map(name => name.getBBox()).map(({x, y, width, height}) => ({x, y, width, height}))"
UNFOLD = "document.querySelectorAll('details').forEach(fold => fold.open = true)"


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=["--disable-gpu", "--disable-software-rasterizer"]
        )


@pytest.fixture
def visit(browser, tmp_path):
    """Open a report. The test fails if the page logs an error or asks for anything but itself."""
    faults = []

    def visit(results=None, **options):
        address = write_report(results or records.every_verdict(), tmp_path).as_uri()
        page = browser.new_page(offline=True, **options)
        page.on("pageerror", faults.append)
        page.on("console", faults.append)
        page.on("request", lambda request: request.url == address or faults.append(request))
        page.goto(address)
        return page

    yield visit
    for context in browser.contexts:
        context.close()
    assert not faults


def download(page, control):
    with page.expect_download() as started:
        control.click()
    return started.value.path().read_text(encoding="utf-8-sig")


def test_filters_narrow_the_page_and_a_link_still_reaches_a_hidden_case(visit):
    page = visit()
    page.select_option("[name=study]", "panel")
    assert page.locator(".case:visible").count() == page.locator(".row[data-study]:visible").count() == 4
    page.select_option("[name=verdict]", "supported")
    assert page.inner_text("output") == "Showing 1 of 5 cases"
    assert page.locator(".claim:visible").count() == page.locator(".study:visible").count() == 1
    page.click(".alert a")
    assert page.is_visible(".case:target[data-study=matrix]")


def test_users_text_stays_text_in_the_page_and_its_downloads(visit):
    page = visit(records.with_every_text_marked('"><u>&amp;</u>\x0b'))
    assert page.locator("u").count() == 0
    figure = page.locator("[data-name=scatter]").first
    svg = ElementTree.fromstring(download(page, figure.get_by_role("button", name="SVG")))
    assert svg.tag == "{http://www.w3.org/2000/svg}svg"
    assert '"><u>&amp;</u>' in "".join(svg.itertext())
    assert len(download(page, figure.get_by_role("link", name="CSV")).strip().split("\n")) == 1 + 27


def test_the_names_in_a_crowded_scatter_do_not_collide(visit):
    page = visit(records.results(records.case(parts=[records.part(points=records.points(40))])))
    boxes = page.locator(".placed text").evaluate_all(BOXES)
    assert len(boxes) >= 20
    for one, other in combinations(boxes, 2):
        across = min(box["x"] + box["width"] for box in (one, other)) - max(one["x"], other["x"])
        down = min(box["y"] + box["height"] for box in (one, other)) - max(one["y"], other["y"])
        assert min(across, down) < 1


def test_a_dark_phone_needs_no_sideways_scrolling_and_print_is_light_and_unfolded(visit):
    page = visit(records.with_everything(), viewport={"width": 360, "height": 740}, color_scheme="dark")
    background = "getComputedStyle(document.body).backgroundColor"
    assert page.evaluate(background) == "rgb(20, 24, 28)"
    page.emulate_media(media="print")
    assert page.evaluate(background) == "rgb(255, 255, 255)"
    assert page.evaluate("document.querySelector('[data-name=power]').checkVisibility()")
    page.emulate_media(media="screen")
    page.evaluate(UNFOLD)
    page.add_style_tag(content=".case, .similarities { content-visibility: visible }")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_without_javascript_the_plots_folds_and_csv_files_work(visit):
    page = visit(java_script_enabled=False)
    assert page.is_hidden(".filters")
    page.locator(".case summary").first.click()
    assert page.locator("[data-name=power]").first.is_visible()
    assert download(page, page.get_by_role("link", name="CSV").first).startswith("id,study,claim,verdict")
