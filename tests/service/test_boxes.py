"""Detections are sets: the `boxes` measure, against F1 worked out by hand."""

import numpy as np
import pytest
from support import kiln
from support.graphs import Graph
from support.verify import judge, pair, verify

from calibration import cases

RNG = np.random.default_rng(0)
IMAGES, EACH = 24, 6


def detections():
    """Rows of two corners, a score and a class. No two boxes of an image overlap."""
    corner = 100 * np.arange(EACH)[:, None] + RNG.uniform(0, 40, (IMAGES, EACH, 2))
    score, label = RNG.uniform(0.3, 1, (IMAGES, EACH, 1)), RNG.integers(3, size=(IMAGES, EACH, 1))
    return np.float32(np.concatenate([corner, corner + 50, score, label], axis=2))


def spoil(rows):
    """One box moves away, one takes another class, one is lost and one moves a little."""
    rows = rows.copy()
    rows[0, 0, :4] += 30
    rows[1, 1, 5] += 1
    rows[2, 2] = 0
    rows[3, 3, :4] += 3
    return rows[:, ::-1]


SPOILED = 5 / (2 * IMAGES * EACH - 1)
LAYOUTS = {
    "score and class last": lambda rows: rows,
    "class before score": lambda rows: rows[..., [0, 1, 2, 3, 5, 4]],
    "class first": lambda rows: rows[..., [5, 4, 0, 1, 2, 3]],
    "image first": lambda rows: np.concatenate([0 * rows[..., :1], rows[..., [0, 1, 2, 3, 5, 4]]], axis=2),
    "centres": lambda rows: np.concatenate(
        [(rows[..., :2] + rows[..., 2:4]) / 2, rows[..., 2:4] - rows[..., :2], rows[..., 4:]], axis=2
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_boxes_match_by_class_and_overlap_in_any_order(tmp_path, layout):
    want = detections()
    want, got = (LAYOUTS[layout](rows) for rows in (want, spoil(want)))
    result = judge(tmp_path, want, got, "--metric", "boxes", models=pair(shape=[1, *want.shape[1:]]))
    assert result.output["error"] == pytest.approx(SPOILED) and result.output["read_as"] == "detections"


def test_a_stricter_overlap_may_be_asked_for(tmp_path):
    want = detections()
    result = judge(tmp_path, want, spoil(want), "--metric", "boxes:0.9", models=pair(shape=[1, EACH, 6]))
    assert result.output["error"] == pytest.approx(SPOILED * 7 / 5)


def test_boxes_scores_and_labels_may_be_outputs_of_their_own(tmp_path):
    def model(side):
        g = Graph()
        for name in ("want", "got"):
            g.input(name, [1, EACH, 6])
        g.output(g.Cast(g.Gather(side, 5, axis=2), to=7), None, np.int64, name="labels")
        g.output(g.Gather(side, [0, 1, 2, 3], axis=2), None, name="boxes")
        g.output(g.Gather(side, 4, axis=2), None, name="scores")
        return g.model()

    want = detections()
    result = judge(tmp_path, want, spoil(want), "--metric", "boxes", models=(model("want"), model("got")))
    assert [output["error"] for output in result.report["outputs"]] == pytest.approx([SPOILED] * 3)


def test_nms_indices_are_a_set_without_any_flag(tmp_path):
    def model(side):
        g = Graph()
        for name in ("want", "got"):
            g.input(name, [1, EACH, 6])
        scores = g.Transpose(g.Gather(side, [4], axis=2), perm=[0, 2, 1])
        kept = g.NonMaxSuppression(g.Gather(side, [0, 1, 2, 3], axis=2), scores, [EACH], [0.5], [0.5])
        g.output(kept, None, np.int64, name="kept")
        return g.model()

    want = detections()
    got = want.copy()
    got[..., 4] = np.where(want[..., 4] > 0.5, 1.5 - want[..., 4], 0)
    result = judge(tmp_path, want, got, models=(model("want"), model("got")))
    assert result.verdict == "verified" and result.output["measure"] == "boxes"


@pytest.mark.parametrize("apart", [True, False])
def test_what_else_a_detection_has_is_compared_box_by_box(tmp_path, apart):
    def model(side):
        g = Graph()
        for name in ("want", "got"):
            g.input(name, [1, EACH, 16])
        scores = g.Transpose(g.Gather(side, [4], axis=2), perm=[0, 2, 1])
        kept = g.NonMaxSuppression(g.Gather(side, [0, 1, 2, 3], axis=2), scores, [EACH], [0.5], [0.0])
        rows = g.GatherND(side, g.Gather(kept, [0, 2], axis=1))
        if apart:
            g.output(g.Slice(rows, [0], [6], [1]), None, name="detections")
            g.output(g.Identity(kept), None, np.int64, name="kept")
        g.output(g.Slice(rows, [6], [16], [1]) if apart else rows, None, name="masks")
        return g.model()

    want = np.concatenate([detections(), RNG.standard_normal((IMAGES, EACH, 10), np.float32)], axis=2)
    got = want.copy()
    got[..., 4] = 1.3 - want[..., 4]  # The opposite order.
    got[..., 6:] *= 1.1
    result = judge(tmp_path, want, got, models=(model("want"), model("got")))
    *sets, masks = result.report["outputs"]
    assert result.verdict == "rejected" and result.report["error"] == pytest.approx(0.1, rel=1e-4)
    assert masks["error" if apart else "channel_error"] == result.report["error"]
    assert all((output["measure"], output["error"]) == ("boxes", 0) for output in sets)


def test_an_output_without_boxes_is_refused(tmp_path):
    x = RNG.standard_normal((16, 10)).astype(np.float32)
    result = judge(tmp_path, x, x, "--metric", "boxes")
    assert result.status == 2 and "cannot read output 'y'" in result.stderr


def test_detr_is_judged_by_its_boxes_unless_a_budget_is_given_alone(tmp_path):
    case = cases.queries(0)
    samples = case.draw(RNG, 16)
    for options, measure in (((), "boxes"), (("--max-error", 0.05), "rel_l2")):
        result = verify(tmp_path, case.model, case.model, samples, *options)
        assert result.verdict == "verified"
        assert [output["measure"] for output in result.report["outputs"]] == [measure] * 2


def test_a_detector_that_ends_in_nms_is_verified_in_fp16(tmp_path):
    case = cases.detector(0)
    np.savez(tmp_path / "samples.npz", **case.draw(RNG, 64))
    result = kiln.convert(tmp_path, case.model, tmp_path / "samples.npz", "--precision", "fp16")
    assert result.verdict == "verified" and result.report["outputs"][0]["measure"] == "boxes"
    assert result.report["lowered"]["macs"] > 0.9
