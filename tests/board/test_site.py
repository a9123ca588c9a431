"""The site's content, and how it behaves in a browser."""

import os
import re
import shlex
import shutil
from html import unescape
from pathlib import Path
from statistics import fmean
from xml.etree import ElementTree

import pytest

from board.repositories import submit
from emma.text import is_web_address
from support import MODELS, ROOT, TINY, emma, emma_json, read_json, write

HOSTILE = "<img src=//example.org/a onerror=alert(1)>\"'</a></title><script>alert(2)</script>{{7*7}}"
LINKS = {
    "paper": "https://example.org/a?b=1&c='2'",
    "code": "javascript:alert(3)",
    "<b>weights": 'https://example.org/" onclick="alert(4)',
}
BROWSER = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture
def site(public):
    links = " ".join(shlex.quote(f"--link={label}={address}") for label, address in LINKS.items())
    submit("public/inbox/a", "leak", "leak", "bo")
    submit(
        "public/inbox/b",
        HOSTILE,
        submitter=HOSTILE,
        extra=f"{links} --provenance {shlex.quote(HOSTILE.replace('{{7*7}}', ''))}",
    )
    submit("public/inbox/c", "mistake")
    added = emma_json("board update public")["added"]
    emma("board withdraw {} --board public --reason {}", added["c"], HOSTILE)
    emma("board note {} --board public --reason {}", added["b"], HOSTILE)
    emma("board update public")
    return Path("public/site").absolute()


def tables(page):
    """Each table as records by heading. A cell is its sorting value, or else its text."""

    def value(cell):
        return (
            float(cell.get("data-value"))
            if cell.get("data-value")
            else " ".join("".join(cell.itertext()).split())
        )

    for text in re.findall(r"<table>.*?</table>", Path(page).read_text(), re.DOTALL):
        header, *rows = ElementTree.fromstring(text.replace(" data-text", "")).iter("tr")
        yield [dict(zip(map(value, header), map(value, row), strict=True)) for row in rows]


def page_of(site, name):
    return next(path for path in (site / "models").iterdir() if f"<h1><bdi>{name}</bdi>" in path.read_text())


def test_the_tables_have_the_runs_scores_and_gaps_under_names_in_words(site):
    standings, tasks = tables(site / "index.html")
    scores = read_json("leak-run/run.json")["scores"]
    results = scores["results"]
    assert [row["Rank"] for row in standings] == [1, 2] and "self-reported" in standings[0]["Checks"]
    assert standings[0]["Score"] == pytest.approx(scores["ood_avg"])
    assert standings[0]["OOD gap"] == pytest.approx(fmean(own["ood_gap"] for own in results.values()))
    assert standings[1]["Parameters"] == read_json("run/run.json")["parameters"]
    assert tasks[0]["Angle of arrival"] == pytest.approx(results["E-LOC-AOA"]["normalized"])
    assert "{:.3f} to {:.3f}".format(*scores["ood_avg_interval"]) in (site / "index.html").read_text()
    _, folds, by_snr, *_ = tables(page_of(site, "leak"))
    shown = {row["Held-out environment"]: float(row["Mean angular error (deg)"]) for row in folds}
    assert shown == pytest.approx(results["E-LOC-AOA"]["folds"], abs=0.005)
    assert sum(int(row["Count"]) for row in by_snr) == 60


def test_every_link_within_the_site_leads_somewhere(site):
    for page in site.rglob("*.html"):
        for file, anchor in re.findall(r'href="(?!http|data:)([^"#]*)#?([^"]*)"', page.read_text()):
            assert not anchor or f'id="{anchor}"' in (page.parent / file if file else page).read_text()
            assert (page.parent / file).exists()


def test_a_pages_commands_reproduce_its_row_and_a_replay_ends_self_reported(public):
    emma("eval --data data --backbone {} --option gain=2 --input samples=128 -o own", TINY)
    emma("write own -o own-bundles")
    submit("public/inbox/a", "own", "own-bundles")
    emma("board update public")
    shutil.copy(MODELS, ".")
    text = page_of(Path("public/site"), "own").read_text()
    emma("steward keygen -o steward.key")
    os.chdir("public")
    for line in re.findall(r"<span>emma (.*)\n", text):
        emma(unescape(line))
    emma("steward attest ../replay --board . --key ../steward.key")
    emma("board update .")
    checks = "re-scored by me; replayed by steward pretraining not stated"
    assert next(tables("site/index.html"))[0]["Checks"] == checks


def test_a_model_on_both_kinds_of_release_is_one_page_and_one_point(public):
    emma("export data -o recordings")
    emma("import recordings/index.csv --task E-LOC-AOA --window 256 --fitting-recipe quick -o air")
    emma("board init public --data air")
    emma("eval --data air --backbone {} --option gain=2 -o real", TINY)
    emma("write real -o real-bundles")
    for folder, bundles in (("a", "bundles"), ("b", "real-bundles")):
        submit(f"public/inbox/{folder}", "tiny", bundles)
    submit("public/inbox/c", "leak", "leak")
    emma("board update public")
    *_, (pair,) = tables("public/site/index.html")
    expected = [read_json(f"{run}/run.json")["scores"]["ood_avg"] for run in ("run", "real")]
    assert list(pair.values())[2:] == pytest.approx(expected) and "differ in options" in pair["Model"]
    assert len(list(Path("public/site/models").iterdir())) == 2


def test_an_open_holdouts_site_shows_nothing_that_is_withheld(sealed):
    emma("board update board")
    (row,) = emma_json("leaderboard board")
    _, (tasks,) = tables("board/site/index.html")
    assert tasks["Angle of arrival"] == row["task_scores"]["E-LOC-AOA"] == round(tasks["Angle of arrival"], 1)
    assert list(tables(page_of(Path("board/site"), "tiny"))) == []
    assert "no pull requests" in emma("board init board --data data --key steward.key", code=5).stderr


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_released_board_gets_a_site(version):
    shutil.copytree(ROOT / "tests/formats" / version / "board", "board")
    emma("board update board")
    holdout, _, dev, _ = tables("board/site/index.html")
    assert [own[0]["Score"] for own in (holdout, dev)] == [
        row["ood_avg"] for row in emma_json("leaderboard board")
    ]


def test_a_users_file_in_the_site_is_never_removed(site):
    write(site / "mine.html", "mine")
    submit("public/inbox/d", "new")
    assert "mine.html" in emma("board update public", code=3).stderr and (site / "mine.html").exists()


@pytest.mark.parametrize(
    "address",
    [
        "javascript:alert(1)",
        " https://a.org",
        "data:text/html,a",
        "//a.org",
        "https://",
        "https:a.org",
        "https://a.org@b.org",
        "https://a.org/\n",
        "ftp://a.org",
    ],
)
def test_only_http_and_https_addresses_are_links(address):
    assert not is_web_address(address) and is_web_address("HTTP://a.org:80/b@c?d#e")


@pytest.mark.skipif(not BROWSER, reason="Chromium is not installed")
def test_in_a_browser_the_table_sorts_and_hostile_text_stays_text(site):
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER)
        page, complaints, requests = browser.new_page(viewport={"width": 390, "height": 800}), [], []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda item: complaints.append(item))
        page.on("request", lambda request: requests.append(request.url))
        page.route(re.compile("^http"), lambda route: route.abort())
        page.goto((site / "index.html").as_uri())

        def names(page):
            return page.locator("table").first.locator("tbody a").all_inner_texts()

        def is_narrow():
            return page.evaluate("document.documentElement.scrollWidth") <= 390

        assert names(page) == ["leak", HOSTILE] and is_narrow()
        page.get_by_role("button", name="Score").click()
        assert names(page) == ["leak", HOSTILE]
        page.keyboard.press("Enter")
        assert names(page) == [HOSTILE, "leak"]
        assert page.locator("th[aria-sort=ascending]").first.inner_text() == "Score"
        page.get_by_role("button", name="Rank").click()
        assert names(page) == ["leak", HOSTILE]
        page.get_by_role("link", name=HOSTILE).first.click()
        assert page.locator("h1").inner_text() == HOSTILE and page.title().startswith(HOSTILE) and is_narrow()
        links = page.locator("main a").all()
        assert [link.get_attribute("href") for link in links] == [LINKS["paper"]]
        assert all(text in page.inner_text("main") for pair in LINKS.items() for text in pair)
        page.get_by_role("link", name="Submit").click()
        assert "emma submit" in page.inner_text("main") and is_narrow()
        assert complaints == [] and all(url.startswith(site.as_uri()) for url in requests)

        plain = browser.new_page(java_script_enabled=False)
        plain.goto((site / "index.html").as_uri())
        assert names(plain) == ["leak", HOSTILE] and plain.get_by_role("button").count() == 0
