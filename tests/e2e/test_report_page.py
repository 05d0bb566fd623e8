"""The HTML report, as a browser builds it."""

import re
import shutil
import subprocess
from html.parser import HTMLParser

import pytest
from support import kiln
from support.graphs import Graph, random_feeds

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
HOSTILE = "<img src=x onerror=alert(1)>'\"&</table></svg>"


class Page(HTMLParser):
    """The tags of a document, and the text that follows each element with an id."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.current = [], {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.current = dict(attributes).get("id", self.current)

    def handle_data(self, data):
        self.texts[self.current] = self.texts.get(self.current, "") + data


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    g = Graph()
    hidden = g.linear(g.input("x", ["batch", 64]), 64, 128, name=HOSTILE + " layer")
    g.output(g.linear(g.Relu(hidden), 128, 32), ["batch", 32], name=HOSTILE)
    page = folder / "report.html"
    done = kiln.convert(folder, g.model(), random_feeds(g.model()), "--goal", "size", "--html", page)
    assert done.verdict == "verified", done.stderr
    return page, done.report


def check(html, report):
    page = Page(html)
    assert list(page.texts)[1:3] == ["verdict", "reason"]
    assert page.texts["verdict"].startswith("verified") and report["reason"] in page.texts["reason"]
    assert HOSTILE in page.texts["outputs"] and HOSTILE in page.texts["layer-chart"]
    assert not {"img", "script", "link"} & set(page.tags)
    assert page.tags.count("rect") == len(report["layers"]) == 2
    assert 1 <= page.tags.count("circle") <= len(report["plans"])
    assert report["hashes"]["result"] in page.texts["hashes"]
    assert {"runs", "latency", "ops", "stages", "hardware", "versions"} <= set(page.texts)


def test_the_page_is_whole_and_stands_alone(job):
    page, report = job
    check(page.read_text(), report)
    assert not re.search(r"https?://|url\(|\bnan\b", page.read_text())


@pytest.mark.skipif(not BROWSER, reason="neither Chromium nor Chrome is installed")
def test_a_browser_builds_the_same_page(job, tmp_path):
    page, report = job
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [
        BROWSER,
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tmp_path}",
        *offline,
    ]
    done = subprocess.run(
        [*command, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    )
    check(done.stdout, report)
