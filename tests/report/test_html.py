"""The HTML report, in a real browser."""

import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import sync_playwright

from pytest_eai.report.files import write_report
from pytest_eai.report.html_report import html_report
from pytest_eai.report.text import one_line
from tests.report import samples

SHAPES = samples.shapes()
A4_PIXELS = 688  # inside the page's margins
# The narrowest width of each of the style sheet's layouts.
VIEWS = [(320, "screen"), (720, "screen"), (900, "screen"), (A4_PIXELS, "print")]

SPILLING = """() => [...document.querySelectorAll("html, .card, .row > :not(.plot), td, dd")]
    .filter(element => element.scrollWidth > element.clientWidth + 1)
    .map(element => element.className || element.tagName)"""
LINKS = """() => [...document.querySelectorAll(":is(.name, th) a")].map(link => [
    link.innerText, document.querySelector(link.hash).querySelector("h3")?.innerText ?? "reference"
])"""
BROKEN_NUMBERS = r"""() => {
    const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), broken = [];
    while (texts.nextNode()) {
        if (texts.currentNode.parentElement.closest("code, pre")) continue;
        for (const found of texts.currentNode.data.matchAll(/\d[\d.,]*%?(\s±[\d.]+)?/g)) {
            const range = document.createRange();
            range.setStart(texts.currentNode, found.index);
            range.setEnd(texts.currentNode, found.index + found[0].length);
            const lines = new Set([...range.getClientRects()].map(box => box.top));
            if (lines.size > 1) broken.push(found[0]);
        }
    }
    return broken;
}"""
TEXT_COLOURS = """() => [...document.querySelectorAll("h1, small, .verdict, .title")]
    .map(element => getComputedStyle(element).color)"""


@pytest.fixture(scope="module")
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        # The report's own policy would hide a fault in its escaping. Offline, nothing can leave.
        yield browser.new_page(bypass_csp=True, offline=True)
        browser.close()


@pytest.fixture
def show(page, tmp_path):
    """Opens a report from a file, and returns the URLs that the browser asked for."""

    def show(*summaries):
        requests = []

        def note(request):
            requests.append(request.url)

        write_report(tmp_path / "report.html", html_report(summaries))
        page.set_viewport_size({"width": 1200, "height": 800})
        page.emulate_media(media="screen", color_scheme="light")
        page.on("request", note)
        page.goto((tmp_path / "report.html").as_uri())
        page.remove_listener("request", note)
        return requests

    return show


@pytest.mark.parametrize("shape", SHAPES)
def test_it_loads_nothing_and_fits_a_phone_a_desk_and_paper(page, show, shape):
    assert show(SHAPES[shape]) == [page.url]
    for width, media in VIEWS:
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media=media)
        assert (width, page.evaluate(SPILLING)) == (width, [])


def test_others_text_stays_text(page, show):
    show(samples.written_by_others("plain text"))
    elements = page.locator("*").count()
    show(SHAPES["hostile"])
    assert page.locator("*").count() == elements
    assert page.evaluate("window.attacked") is None
    assert page.inner_text("h1").startswith("<script>window.attacked=1</script><img")
    assert r"\u202e" in page.inner_text("h1")


def test_the_chart_ranks_the_endpoints_and_draws_them_to_scale(page, show):
    show(samples.summary())
    rows = page.locator(".ranking .row:not(.scale)")
    assert rows.locator(".name b").all_inner_texts() == ["sound", "noisy", "capped", "down"]

    def centre(locator):
        box = locator.bounding_box()
        return box["x"] + box["width"] / 2

    eighty, hundred = (
        centre(page.locator(".ranking .scale").get_by_text(label)) for label in ("80%", "100%")
    )
    capped = rows.nth(2).locator(".plot")
    interval = capped.locator(".interval").bounding_box()
    drawn = [
        interval["x"],
        centre(capped.locator(".mark")),
        interval["x"] + interval["width"],
        centre(capped.locator(".line")),
    ]
    percents = [80 + 20 * (x - eighty) / (hundred - eighty) for x in drawn]
    assert percents == pytest.approx([80.8, 83.2, 85.6, 100], abs=0.15)


def luminance(colour):
    channels = [int(part) / 255 for part in colour.removeprefix("rgb(")[:-1].split(",")]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return sum(w * c for w, c in zip((0.2126, 0.7152, 0.0722), linear, strict=True))


@pytest.mark.parametrize(
    ("media", "scheme", "dark"),
    [("screen", "light", False), ("screen", "dark", True), ("print", "dark", False)],
)
def test_text_has_enough_contrast_in_light_dark_and_print(page, show, media, scheme, dark):
    show(samples.summary(*samples.summary().endpoints, samples.endpoint("above", 1.2)))
    page.emulate_media(media=media, color_scheme=scheme)
    ground = luminance(page.evaluate("getComputedStyle(document.body).backgroundColor"))
    assert (ground < 0.5) == dark
    for colour in set(page.evaluate(TEXT_COLOURS)):
        darker, lighter = sorted([ground, luminance(colour)])
        assert (lighter + 0.05) / (darker + 0.05) >= 4.5, colour


def test_a_leaderboard_shows_history_and_what_is_due(page, show):
    show(samples.leaderboard(12), samples.summary(model="second"))
    assert page.locator("nav a").count() == 2
    due = page.locator(".ranking .row", has_text="due for a new run")
    assert due.locator(".name b").all_inner_texts() == ["provider-11"]
    dates = page.locator(".history").first.locator(".name b").all_inner_texts()
    assert dates == ["2026-03-14", "2026-03-07", "2026-02-28", "2026-02-21"]


def test_the_keyboard_leads_from_the_decision_to_a_marked_example_and_its_command(page, show):
    show(SHAPES["examples"])
    assert page.inner_text("body").startswith("FAIL: capped is at 83.2% of the reference")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    card = page.locator(":target")
    assert card.locator("h3").inner_text() == "capped"
    example = card.locator(".example[open]")
    assert example.locator(".fail mark").all_inner_texts() == ['"5"']
    assert "req-81" in example.inner_text()
    assert "Weather in Lima?" not in example.inner_text()
    for key in ("Tab", "Tab", "Enter", "Tab", "Tab", "Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    assert "Weather in Lima?" in example.inner_text()
    assert example.locator(".command").inner_text() == samples.CURL


@pytest.mark.parametrize("shape", ["usual", "drift", "preflight", "long-names"])
def test_every_name_links_to_its_own_details(page, show, shape):
    show(SHAPES[shape])
    links = page.evaluate(LINKS)
    assert {name for name, _ in links} >= {one_line(e.name) for e in SHAPES[shape].endpoints}
    assert [name for name, heading in links if one_line(heading) != name] == []


@pytest.mark.parametrize("shape", ["usual", "drift", "one"])
def test_no_number_breaks_across_lines(page, show, shape):
    show(SHAPES[shape])
    for width, _ in VIEWS:
        page.set_viewport_size({"width": width, "height": 800})
        assert (width, page.evaluate(BROKEN_NUMBERS)) == (width, [])


def test_a_leaderboard_plots_accuracy_against_price_and_speed(page, show):
    show(samples.leaderboard(3))
    for title, values in (("price", [2, 4, 6]), ("speed", [40, 60, 80])):
        plot = page.locator(".scatter", has_text=f"Accuracy against {title}")
        boxes = [dot.bounding_box() for dot in plot.locator(".dot").all()]
        ticks = {t.inner_text(): t.bounding_box() for t in plot.locator(".across").all()}
        for box, value in zip(boxes, values, strict=True):
            tick = ticks[str(value)]
            assert box["x"] + box["width"] / 2 == pytest.approx(
                tick["x"] + tick["width"] / 2, abs=1
            )
        assert boxes[0]["y"] < boxes[1]["y"] < boxes[2]["y"]


def test_twenty_broken_endpoints_stay_under_two_megabytes():
    def broken(name):
        ids = [tuple(f"{name}/hle/{code}/{n}" for n in range(3)) for code in range(6)]
        notes = tuple(replace(samples.capped().notes[0], attempts=each) for each in ids)
        return replace(samples.capped(), name=name, notes=notes)

    summary = samples.summary(*(broken(f"it{n}") for n in range(20)))
    report = html_report([samples.with_examples(summary, length=300)])
    assert len(report.encode()) < 2_000_000
    assert "it19/hle/5/2@7" in report
    assert report.count("Send it again with curl") >= 20 * 6
