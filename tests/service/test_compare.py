"""kiln compare, and the Python client's twin of it."""

import json

import kiln_client
import pytest
from support.cluster import ROOT

RELEASED = ROOT / "tests/fixtures/store-1/report.json"
HOSTILE = "<kiln-tag>\x1b[2J\nforged"


def variant(path, **changes):
    """The released report with some members changed. __ in a name goes a level down."""
    report = json.loads(RELEASED.read_text())
    for place, value in changes.items():
        *outer, last = (int(key) if key.isdigit() else key for key in place.split("__"))
        holder = report
        for key in outer:
            holder = holder[key]
        holder[last] = value
    path.write_text(json.dumps(report))
    return path


def compare(cluster, a, b):
    comparison = cluster.json("compare", a, b)
    assert comparison == kiln_client.compare(a, b)
    return comparison


@pytest.mark.parametrize(
    ("changes", "topics", "error", "speed"),
    [
        ({}, [], True, True),
        ({"hashes__samples": "0", "samples__held_out": 9}, ["samples"], False, False),
        ({"samples__held_out": 9}, ["samples"], False, True),
        ({"outputs__0__measure": "top1"}, ["measure"], False, True),
        ({"hardware__device": "Xeon", "hardware__threads": 4}, ["machine"], True, False),
        ({"hardware__threads": 4}, ["machine"], True, False),
        ({"versions__onnxruntime": "2"}, ["runtime"], True, False),
        ({"latency__noisy": True}, ["timing"], True, False),
        ({"hashes__source": "0", "verifier": 2}, ["source", "verifier"], True, True),
        ({"latency": None, "outputs": [], "error": None, "layers": None}, [], False, False),
    ],
    ids=str,
)
def test_it_says_which_figures_cannot_be_set_against_each_other(
    cluster, tmp_path, changes, topics, error, speed
):
    other = variant(tmp_path / "b.json", **changes)
    comparison = compare(cluster, RELEASED, other)
    assert [caveat["topic"] for caveat in comparison["caveats"]] == topics
    assert comparison["comparable"] == {"error": error, "speed": speed}
    text = cluster.kiln("compare", RELEASED, other)
    assert all(caveat["message"] in text for caveat in comparison["caveats"])


def test_another_split_of_the_same_samples_is_told(cluster, tmp_path):
    a, b = (variant(tmp_path / f"{seed}.json", samples__seed=seed) for seed in (0, 1))
    assert compare(cluster, a, b)["comparable"] == {"error": False, "speed": True}


def test_figures_and_the_layers_that_differ(cluster, tmp_path):
    layers = json.loads(RELEASED.read_text())["layers"]
    layers = [layers[0] | {"error": 0.5}, layers[1] | {"precision": "fp32", "method": None}]
    layers.append({"name": HOSTILE, "precision": "int8"})
    changes = {"verdict": "rejected", "reason": HOSTILE, "name": HOSTILE, "size__converted_bytes": 18362}
    other = variant(tmp_path / "b.json.previous", layers=layers, verifier=2, **changes)
    comparison = compare(cluster, RELEASED, other)
    assert [(each["name"], each["a"] and each["a"]["precision"]) for each in comparison["layers"]] == [
        ("layer1", "int8"),
        (HOSTILE, None),
    ]
    assert (comparison["layers_alike"], comparison["a"]["stock_speedup"]) == (1, 0.192342661)

    text = cluster.kiln("compare", RELEASED, other, "--html", "page.html")
    page = (tmp_path / "page.html").read_text()
    for shown in ("verified (earlier verifier)", "0.0152", "18.4 kB (107%)", "0.82x", "0.19x", "2 of 3"):
        assert shown in text and shown in page
    assert "\x1b" not in text + page and "\nforged" not in text and "<kiln-tag>" not in page


def test_jobs_and_files_mix(running, tmp_path):
    good, bad = running.submit("succeed small"), running.submit("reject")
    good.wait(), bad.wait()
    comparison = running.json("compare", good.id, bad.id[:6])
    assert [comparison[side]["verdict"] for side in "ab"] == ["verified", "rejected"]
    assert comparison["b"]["job"] == bad.id and comparison == running.client.compare(good, bad.id[:6])
    assert running.json("compare", good.id, RELEASED) == running.client.compare(good.id, RELEASED)
    assert "is an input" in running.kiln("compare", good.id, bad.id, "--html", "relu.onnx", status=2)


def test_bad_operands_are_named(cluster, tmp_path):
    (tmp_path / "list.json").write_text("[]")
    copy = variant(tmp_path / "a.json")
    assert "list.json: it is not one of" in cluster.kiln("compare", copy, "list.json", status=2)
    assert "none.json" in cluster.kiln("compare", "none.json", copy, status=2)
    assert "is an input" in cluster.kiln("compare", copy, RELEASED, "--html", "./a.json", status=2)
    with pytest.raises(kiln_client.KilnError, match="not one of Kiln's reports"):
        kiln_client.compare(copy, tmp_path / "list.json")


def test_versions_and_aliases(running):
    for budget in (1, 2):
        running.submit(f"""extra=', "budget": {budget}'; succeed {budget}""").wait()
    running.client.connection.call("alias", name="relu", alias="production", to="1")
    comparison = running.json("compare", "relu@production", "relu@2")
    assert [(comparison[side]["version"], comparison[side]["budget"]) for side in "ab"] == [(1, 1), (2, 2)]
    assert comparison == running.client.compare("relu@production", "relu@2")
    running.kiln("compare", "relu@1", "relu@3", status=2)
