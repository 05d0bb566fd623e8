"""The HTML report, as a browser builds it."""

import json
import re
from html import escape

import pytest
from support import kiln
from support.browser import HOSTILE, Page, browse
from support.graphs import Graph, random_feeds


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


def test_a_browser_builds_the_same_page(job, tmp_path):
    page, report = job
    check(browse(page.as_uri(), tmp_path), report)


MEASURE = """<p id=sizes></p><script>onload = () => sizes.textContent = JSON.stringify(
    [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        charts: [...page.querySelectorAll("svg")].map(chart => chart.getBoundingClientRect()),
    })))</script>"""


def test_it_fits_a_phone_and_a_desk(job, tmp_path):
    frames = [
        f'<iframe width={width} srcdoc="{escape(job[0].read_text())}"></iframe>' for width in (360, 1200)
    ]
    (tmp_path / "frames.html").write_text("".join(frames) + MEASURE)
    sizes = Page(browse((tmp_path / "frames.html").as_uri(), tmp_path)).texts["sizes"]
    phone, desk = json.JSONDecoder().raw_decode(sizes)[0]
    assert phone["overflow"] == desk["overflow"] == 0
    assert all(chart["width"] > 300 for chart in phone["charts"] + desk["charts"])
    assert phone["charts"][0]["bottom"] < phone["charts"][1]["top"]
    assert desk["charts"][0]["right"] < desk["charts"][1]["left"]


def test_a_gpu_result_is_set_beside_fp16(job, tmp_path):
    latency = {"fp32_ms": 6, "converted_ms": 2, "speedup": 3, "fp16_ms": 2.5, "speedup_over_fp16": 1.25}
    (tmp_path / "gpu.json").write_text(json.dumps({**job[1], "latency": latency}))
    assert "6 ms -> 2 ms; 1.25x over fp16" in kiln.run("report", "gpu.json", cwd=tmp_path).stdout
    kiln.run("report", "gpu.json", "--html", "gpu.html", cwd=tmp_path)
    assert "1.25&times; as fast as fp16, which takes 2.5 ms" in (tmp_path / "gpu.html").read_text()
