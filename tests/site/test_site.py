"""The built book, as a reader meets it: opened from disk, in a real browser, with no network."""

import os
import re
import shutil
from pathlib import Path
from zipfile import ZipFile

import nbformat
import pytest
from playwright.sync_api import sync_playwright

from chapters._sphinx.notebooks import read_chapter, standalone_code

ROOT = Path(__file__).parents[2]
CHAPTERS = ROOT / "chapters"
SITE = Path(os.environ.get("RRL_SITE", ROOT / "_build" / "html")) / "chapters"
NOTEBOOKS = sorted(path.stem for path in CHAPTERS.glob("*.py"))
PAGES = sorted([*NOTEBOOKS, *(path.stem for path in CHAPTERS.glob("*.md"))])
WITH_SLIDERS = [n for n in NOTEBOOKS if b"plots.slider" in (CHAPTERS / f"{n}.py").read_bytes()]
PHONE, LAPTOP = 390, 1280
CLIPPED = """selector => [...document.querySelectorAll(selector)]
    .filter(box => box.scrollWidth > box.clientWidth + 1).map(box => box.innerText.slice(0, 80))"""


@pytest.fixture(scope="module")
def browser():
    assert SITE.exists(), "Build the book first, with `make book`."
    names = ("chromium", "chromium-browser", "google-chrome")
    program = next(filter(None, map(shutil.which, names)), None)
    assert program, "These tests need Chromium or Chrome on the PATH."
    with sync_playwright() as playwright:
        root = hasattr(os, "geteuid") and os.geteuid() == 0  # Chromium's sandbox refuses root
        yield playwright.chromium.launch(executable_path=program, chromium_sandbox=not root)


@pytest.fixture
def visit(browser):
    context, errors = browser.new_context(offline=True), []

    def visit(name):
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.set_viewport_size({"width": LAPTOP, "height": 800})
        page.goto((SITE / f"{name}.html").as_uri())
        page.evaluate("document.querySelectorAll('article details').forEach(d => d.open = true)")
        page.wait_for_function("document.body.dataset.fitted")
        return page

    yield visit
    context.close()
    assert errors == []


@pytest.mark.parametrize("name", PAGES)
def test_each_page(visit, name):
    """One visit serves all the checks, as typesetting the page takes most of the time."""
    page = visit(name)
    if name in NOTEBOOKS:
        assert_download_saves_and_reads_like_its_page(page, name)
    assert_nothing_is_cut_off(page, name)
    if name in WITH_SLIDERS:
        assert_sliders_move(page)


def assert_download_saves_and_reads_like_its_page(page, name):
    link = page.locator("a.download[href$='.ipynb']")
    with page.expect_download() as saving:
        link.click()
    assert saving.value.suggested_filename == f"{name}.ipynb"
    notebook = nbformat.read(saving.value.path(), as_version=4)
    nbformat.validate(notebook)
    assert notebook == nbformat.read(SITE / link.get_attribute("href"), 4)  # what a server gives

    prose = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    assert not re.findall(r"\{[a-z:-]+\}`|```\{|\]\((?!http)|␞", prose)
    for number in page.locator("article p > span.output").all_text_contents():
        assert number in prose.replace("\\", "")

    # `make test` runs this very code in an empty folder.
    chapter = read_chapter((CHAPTERS / f"{name}.py").read_text(encoding="utf-8"))
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.source for cell in code] == [c.source for c in standalone_code(chapter, CHAPTERS)]
    assert any(cell.outputs for cell in code)


def assert_nothing_is_cut_off(page, name):
    for width in (LAPTOP, PHONE):
        page.set_viewport_size({"width": width, "height": 800})
        page.evaluate("fitToWidth()")
        boxes = "html, .bd-article-container, article pre, div.math, div.math mjx-container"
        assert page.evaluate(CLIPPED, boxes) == []
        if width == LAPTOP or name in ("index", "claims"):  # other tables may scroll on a phone
            assert page.evaluate(CLIPPED, "article :has(> table)") == []
    assert page.locator("mjx-merror").count() == 0


def assert_sliders_move(page):
    sliders = page.locator(".rrl-slider").all()
    assert sliders
    for slider in sliders:
        seen = []
        for key in ("Home", "End"):
            slider.locator("input").press(key)
            shown = slider.locator("img:visible")  # an error unless there is exactly one
            assert slider.locator("b").text_content() == shown.get_attribute("data-name")
            seen.append(shown.get_attribute("src"))
        assert seen[0] != seen[1]


def test_a_solution_is_folded_until_it_is_asked_for(visit):
    page = visit("method")
    page.reload()
    code = page.locator("details.solution .cell").first
    assert not code.is_visible()
    page.locator("details.solution > summary").first.click()
    assert code.is_visible()


def test_a_class_name_leads_to_its_entry_in_the_api(visit):
    page = visit("method")
    page.locator("article p a", has_text="RidgeEncoder").first.click()
    page.wait_for_url("**/api.html#rrl.RidgeEncoder")
    assert "RidgeEncoder" in page.locator(":target").inner_text()


def test_a_search_for_a_rival_finds_the_chapter_that_tests_it(visit):
    page = visit("index")
    page.goto(f"{(SITE.parent / 'search.html').as_uri()}?q=temperature+scaling")
    page.locator("#search-results a[href*='per_row']").first.wait_for()


def test_the_front_page_fits_a_laptop_screen(visit):
    page = visit("index")
    page.reload()  # with the figure's code folded
    routes = page.locator("article ul").bounding_box()
    assert routes["y"] + routes["height"] <= page.viewport_size["height"]


def test_the_source_downloads_from_the_site_and_holds_what_a_build_needs(visit):
    page = visit("install")
    with page.expect_download() as saving:
        page.get_by_role("link", name="download the source").click()
    names = set(ZipFile(saving.value.path()).namelist())
    needed = [ROOT / "pyproject.toml", ROOT / "Makefile", *CHAPTERS.glob("*.py")]
    needed += [*ROOT.glob("rrl*/**/*.py"), *ROOT.glob("rrl_audit/report/templates/*")]
    assert {f"rrl/{path.relative_to(ROOT).as_posix()}" for path in needed} <= names
    assert not [name for name in names if "__pycache__" in name or ".venv" in name]
