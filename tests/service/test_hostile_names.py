"""One job whose every name is hostile, and all that Kiln prints or writes about it."""

import csv
import json
import urllib.request
from html.parser import HTMLParser

import numpy as np
from support import graphs
from support.cluster import free_port

HOSTILE = "=1+1,\"'<kiln-tag>%s%n$(touch pwned)\x1b[2J\x9b\r\nforged line\u202e"


def hostile_model():
    g = graphs.Graph()
    x = g.input(HOSTILE + " input", [HOSTILE, 64])
    g.output(g.linear(x, 64, 64, name=HOSTILE + " layer"), [HOSTILE, 64], name=HOSTILE + " output")
    return g.model()


def tags_of(page):
    tags, parser = set(), HTMLParser()
    parser.handle_starttag = lambda tag, _: tags.add(tag)
    parser.feed(page)
    return tags


def assert_harmless(text):
    assert not set(text) & set("\x1b\x9b\u202e"), text
    assert not any(line.startswith("forged") for line in text.splitlines()), text


def test_names_stay_text(cluster, tmp_path):
    port = free_port()
    cluster.serve("--http", port)
    cluster.start_worker(runner=None)
    model = graphs.save_model(hostile_model(), tmp_path / "models" / f"{HOSTILE}.onnx")
    rows = np.random.default_rng(0).standard_normal((64, 64), np.float32)
    np.savez(model.with_suffix(".npz"), **{HOSTILE + " input": rows})
    np.savez(wrong := tmp_path / f"{HOSTILE}.npz", **{HOSTILE: rows})

    printed = [
        cluster.kiln("batch", "models", "-o", "out", "--goal", "size"),
        cluster.kiln("inspect", model),
        cluster.kiln("verify", model, model, "--threads", 1, "--allow-unproven"),
        cluster.kiln("convert", model, "--samples", wrong, "-o", "never.onnx", status=2),
        cluster.kiln("list"),
    ]
    (row,) = json.loads((tmp_path / "out" / "index.json").read_text())["jobs"]
    printed += [cluster.kiln(command, row["job"]) for command in ("status", "report", "fetch")]
    printed.append(cluster.kiln("report", row["job"], "--json"))
    assert all("<kiln-tag>%s%n" in text for text in printed)

    with urllib.request.urlopen(f"http://127.0.0.1:{port}/metrics") as answer:
        assert "kiln-tag" not in answer.read().decode()
    written = [path for path in (tmp_path / "out").iterdir() if path.suffix in (".html", ".csv", ".json")]
    for text in (*printed, cluster.kiln("logs", row["job"]), cluster.read_log(), *map(str, written)):
        assert_harmless(text)
    for path in written:
        assert_harmless(path.read_text())
        assert path.suffix != ".html" or "kiln-tag" not in tags_of(path.read_text())
    with open(tmp_path / "out" / "index.csv", newline="") as file:
        (record,) = csv.DictReader(file)
    assert record["name"] == "'" + row["name"] and "verified" in record.values()
    assert not list(tmp_path.rglob("pwned"))
