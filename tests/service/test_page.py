"""The broker's page: who gets in, and what a browser makes of hostile names."""

import re
import shutil
import ssl
import subprocess
import urllib.error
import urllib.request
from html import unescape
from urllib.parse import urljoin

import pytest
from support.browser import HOSTILE, Page, browse
from support.cluster import free_port, kill, until
from support.versions import Team, add, result


def get(url, context=None, **options):
    """The status, the headers and the body."""
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=context)
    try:
        reply = urllib.request.build_opener(*handlers).open(urllib.request.Request(url, **options))
    except urllib.error.HTTPError as refusal:
        reply = refusal
    with reply:
        return reply.status, reply.headers, reply.read().decode()


def link_of(cluster):
    return cluster.kiln("page").split()[0]


def test_there_is_no_page_unless_it_is_asked_for(cluster):
    cluster.serve("--http", free_port())
    assert "--page PORT" in cluster.kiln("page", status=2)
    for flags, words in (
        (("--page", f"0.0.0.0:{free_port()}"), "needs --page-cert"),
        (("--page-key", "relu.onnx"), "go together"),
        (("--page", free_port(), "--page-cert", "servers.log", "--page-key", "servers.log"), "in PEM"),
    ):
        assert words in cluster.kiln("broker", "--store", "other", *flags, status=2)


def test_only_a_live_link_gets_in_and_changes_nothing(cluster):
    port, metrics = free_port(), free_port()
    client = cluster.serve("--page", port, "--http", metrics)
    cluster.start_worker()
    job = add(cluster, result("a"), name="secret")
    link, origin = link_of(cluster), f"http://127.0.0.1:{port}"
    report = f"report?job={job.id}"
    status, headers, body = get(link + report)
    assert status == 200 and "as scripted" in body and link != link_of(cluster)
    assert headers["Referrer-Policy"] == "no-referrer" and headers["Cache-Control"] == "no-store"
    assert link not in cluster.read_log() and "page_link" in cluster.read_log()

    for path in ("/", f"/{report}", "/metrics", f"/{'0' * 32}/", f"/{'0' * 32}/{report}"):
        status, _, body = get(origin + path)
        assert status == 403 and "secret" not in body
    assert get(link.replace(f":{port}/", f":{metrics}/"))[0] == 404
    assert get(link, method="DELETE")[0] == 405
    for path in ("store", "model?name=%ff%00", "report?job=<b>", "report"):
        status, headers, _ = get(link + path)
        assert (status, headers.get_content_type()) == (404, "text/plain")

    brief = client.connection.call("page", seconds=1)[0]["link"]
    until(lambda: get(brief)[0] == 403)
    kill(cluster.broker)
    cluster.serve("--page", port)
    assert get(link)[0] == 403


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_it_is_served_over_tls(cluster, tmp_path):
    make = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem"
    )
    names = "-subj /CN=kiln -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(f"{make} {names}".split(), cwd=tmp_path, check=True, capture_output=True)
    cluster.serve("--page", free_port(), "--page-cert", "cert.pem", "--page-key", "key.pem")
    link = link_of(cluster)
    assert link.startswith("https://")
    assert get(link, ssl.create_default_context(cafile=tmp_path / "cert.pem"))[0] == 200


def test_a_browser_shows_hostile_names_as_text_and_follows_their_links(cluster, tmp_path):
    name = f"{HOSTILE}</title><script>document.write(6*7)</script>#?&x=%41+/../模"

    def visit(url):
        html = browse(url, tmp_path / "profile")
        assert not {"img", "script", "form", "button", "input"} & set(Page(html).tags)
        return Page(html).texts, [urljoin(url, unescape(each)) for each in re.findall('href="(.*?)"', html)]

    with Team(cluster, "--page", free_port()) as team:
        team.start_worker()
        add(cluster, result("a", verifier=None), name=name, client=team.ann)
        add(cluster, result("b", measure="<img src=m>"), name=name, client=team.ann)
        add(cluster, "refuse 2 '<img src=f>'", name=name)
        team.ann.alias(f"{name}@live", 1)
        cluster.submit("succeed", name=name, device="cuda")
        cluster.submit_gated(name="busy")
        team.kiln("worker", "page", status=3)
        front, links = visit(team.kiln("bo", "page").split()[0])

    assert front["versions"].count(name) == 2 and "<img src=m>" in front["versions"]
    for words in ("Ann <b>", "live", "3.72x (noisy)", "0.99x (noisy)", "107 B (107%)", "earlier verifier"):
        assert words in front["versions"]
    assert name in front["queue"] and "running: gated, 50%" in front["queue"]
    assert "failed: <img src=f>" in front["finished"] and "cpu" in front["workers"]

    model, links = visit(links[0])
    assert name in model[None] and "live1Ann <b>" in model["aliases"]
    report, _ = visit(links[1])
    assert report["verdict"].startswith("verified") and "<img src=m>" in "".join(report.values())
