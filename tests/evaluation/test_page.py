"""The HTML report, as Chromium and Firefox show it."""

from pathlib import Path

import numpy as np
import pages
import pytest
from browsers import Browser
from pages import FILE, HOSTILE

BROWSERS = ["chromium", pytest.param("firefox", marks=pytest.mark.slow)]
KINDS = [pytest.param(kind, marks=[pytest.mark.slow] * (kind != "compare")) for kind in pages.KINDS]
WIDTHS = [360, 1280]

# How far the page, and the second column of each table of figures, reach past their room.
OVERFLOW = """const page = document.documentElement, tables = all(":is(.metrics, .breakdown) table");
    const beyond = (table) => table.rows[1].cells[1].getBoundingClientRect().right
        - table.parentNode.getBoundingClientRect().right;
    return Math.max(page.scrollWidth - page.clientWidth, ...tables.map(beyond))"""
SMALLEST_TEXT = """const texts = all("td, th, small, p, span, text").filter((node) => node.textContent);
    const zoom = (node) => node.closest("svg")?.getScreenCTM().a ?? 1;
    const size = (node) => parseFloat(getComputedStyle(node).fontSize) * zoom(node);
    return Math.min(...texts.map(size))"""
CHOSEN = """const name = (menu) => menu && !menu.hidden ? menu.selectedOptions[0].textContent : null;
    return {curves: name(all(".charts select")[0]), confusion: name(all(".confusion .class")[0]),
        view: name(all(".confusion .view")[0]), filter: all(".filter").map((input) => input.value),
        hidden: all("tr[hidden]").length, titles: all(".charts figcaption").map((title) => title.textContent),
        pairs: all(".pairs tr").map((row) => row.textContent)}"""


@pytest.fixture(scope="module", params=BROWSERS)
def browser(request):
    with Browser(request.param) as opened:
        yield opened


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The file of a kind of report, made once."""
    folder = tmp_path_factory.mktemp("pages")

    def make(kind):
        if not (path := folder / f"{kind}.html").exists():
            pages.KINDS[kind]().save(path)
        return path

    return make


def test_the_page_sorts_draws_and_loads_nothing(browser):
    pages.hostile().save("page.html")
    browser.open("page.html")
    first = browser.texts(".breakdown td:first-child")
    browser.run("""const change = all(".breakdown th")[1]; change.click(); change.click();""")
    names = browser.texts(".breakdown td:first-child")
    assert first[0].endswith("&猫 *")
    assert names[-1] == first[0]
    assert f"{HOSTILE[0]} *" in names
    assert browser.driver.title == "<i>.onnx against model.onnx"
    assert (len(browser.texts(".series")), sorted(browser.texts(".map td[title]"))) == (6, ["+1", "-1"])
    assert browser.run("return all('img').map((image) => image.naturalWidth)") == [8]
    assert browser.texts(".gallery b") == [f"2/{FILE}"]
    assert browser.run("return performance.getEntriesByType('resource').length") == 0


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_name_and_its_figure_fit_and_all_text_is_legible(browser, page, kind, width):
    browser.open(page(kind), width)
    assert browser.run("return innerWidth") == width
    assert browser.run(OVERFLOW) <= 1
    assert browser.run(SMALLEST_TEXT) >= 10
    assert browser.run("return Math.min(...all('.facts td:last-child').map((td) => td.offsetWidth))") > 280
    assert (browser.run("return all('.charts .series > *').length") > 0) == (kind != "masks")
    assert browser.run("return all('svg').filter((svg) => /NaN|undefined/.test(svg.outerHTML)).length") == 0


@pytest.mark.parametrize("width", WIDTHS)
@pytest.mark.parametrize("kind", KINDS)
def test_after_back_the_controls_name_what_is_shown(browser, page, kind, width):
    browser.open(page(kind), width)
    fresh = browser.run(CHOSEN)
    for menu, name in ((".charts select", "curves"), (".confusion .class", "confusion"), (".view", "view")):
        if fresh[name] is not None:
            browser.choose(menu, 1 if browser.run(f"return all({menu!r})[0].selectedIndex") != 1 else 2)
    if fresh["filter"]:
        browser.driver.find_element("css selector", ".filter").send_keys("99")
    chosen = browser.run(CHOSEN)
    if chosen["curves"] is not None:
        chart = fresh["titles"][0].partition(", class ")[0]
        assert chosen["titles"][0] == f"{chart}, class {chosen['curves']}" != fresh["titles"][0]
    Path("elsewhere.html").write_text("<p>Elsewhere</p>")
    browser.open("elsewhere.html", width)
    browser.driver.back()
    assert browser.run(CHOSEN) in (fresh, chosen)


@pytest.mark.slow
def test_an_empty_or_doubled_chart_says_why(browser, page):
    browser.open(page("multiclass"))
    assert len(browser.texts(".charts svg")) == 3
    browser.choose(".charts select", 3)
    assert len(browser.texts(".charts svg")) == 1
    assert all("There is no curve" in note for note in browser.texts(".charts p")[:2])
    browser.open(page("equal_models"))
    assert all("coincide" in note for note in browser.texts(".charts p"))
    assert "the same matrix" in browser.texts(".confusion > p")[0]
    assert browser.texts(".map td[title]")
    browser.open(page("masks"))
    assert browser.texts(".charts p")[0].startswith("No curves were kept")


@pytest.mark.slow
def test_the_page_stays_readable_at_1000_classes(browser, page):
    browser.open(page("many_classes"))
    rows = "return all('.breakdown tbody tr:not([hidden])').length"
    assert (browser.run(rows), len(browser.texts(".charts option"))) == (1000, 1000)
    assert browser.run("return document.documentElement.scrollHeight") < 3500
    assert page("many_classes").stat().st_size < 5_000_000
    browser.driver.find_element("css selector", ".filter").send_keys("class 99")
    assert browser.run(rows) == 11
    labels = browser.texts(".map th span")
    assert (len(labels), len(set(labels))) == (48, 24)
    assert browser.texts(".pairs p")[0].startswith("The worst 100 of ")


@pytest.mark.slow
def test_any_of_1000_classes_shows_all_its_confusions(browser, page):
    scores, labels = pages.many_scores()
    predicted = scores.argmax(1)
    chosen = labels[predicted != labels].max()
    involved = (predicted != labels) & ((labels == chosen) | (predicted == chosen))
    browser.open(page("many_classes"))
    browser.choose(".view", 2)
    browser.choose(".confusion .class", chosen + 1)
    pairs = np.reshape([int(text.split()[-1]) for text in browser.texts(".pairs td")], (-1, 3))
    expected = np.stack([labels, predicted], 1)[involved]
    assert sorted(pairs[:, :2].repeat(pairs[:, 2], 0).tolist()) == sorted(expected.tolist())
    assert browser.texts(".map .chosen")[0].endswith(f" {chosen}")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["compare", "multiclass", "many_classes"])
def test_printing_cuts_no_column_or_row(browser, page, kind):
    """The rules for print apply at the width of an A4 sheet within its margins."""
    browser.open(page(kind), 680)
    cut = browser.run(
        """for (const {media} of document.styleSheets[0].cssRules) {
            if (media) media.mediaText = media.mediaText.includes("print") ? "all" : "not all";
        }
        return [document.documentElement.scrollWidth - document.documentElement.clientWidth,
            ...all(".scroll").map((box) => box.firstChild.offsetHeight - box.clientHeight),
            ...all(".scroll").map((box) => box.firstChild.offsetWidth - box.clientWidth)]"""
    )
    assert max(cut) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("dark", [False, True])
@pytest.mark.parametrize("name", ["chromium", "firefox"])
def test_each_theme_has_the_contrast_that_wcag_asks_of_text(page, name, dark):
    with Browser(name, dark=dark) as browser:
        browser.open(page("compare"))
        colours = browser.run(
            """const channels = (text) => text.match(/\\d+/g).slice(0, 3).map(Number);
            const style = (query) => getComputedStyle(all(query)[0]);
            return [style(".card").backgroundColor,
                ...["td", "small", ".bad", ".good", ".legend .baseline", ".legend .candidate"].map(
                    (query) => style(query).color)].map(channels)"""
        )
    levels = np.array(colours) / 255
    linear = np.where(levels <= 0.04045, levels / 12.92, ((levels + 0.055) / 1.055) ** 2.4)
    card, *inks = linear @ [0.2126, 0.7152, 0.0722] + 0.05
    assert min(ink / card if dark else card / ink for ink in inks) >= 4.5
