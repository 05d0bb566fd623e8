"""Who may change what, whose turn it is, and what the log says of it."""

import json
import re

import pytest
from kiln_client import KilnError, Status
from support.cluster import kill
from support.versions import Team, add, result


@pytest.fixture
def team(cluster):
    with Team(cluster, "--log", "json") as each:
        yield each


def logged(cluster, event):
    lines = [json.loads(line) for line in cluster.read_log().splitlines() if line.startswith("{")]
    return [line for line in lines if line["event"] == event]


def test_only_its_submitter_or_an_operator_cancels_or_removes_a_job(team, cluster):
    first, second = (team.ann.submit(cluster.model, cluster.script(word)) for word in "ab")
    assert (first.status()["submitter"], first.status()["submitter_name"]) == (team.keys["ann"], "Ann <b>")
    assert "by Ann <b>" in team.kiln("bo", "list")
    assert "only the submitter" in team.kiln("bo", "cancel", first.id, status=3)
    with pytest.raises(KilnError) as refusal:
        team.bo.connection.call("release", job=first.id)
    assert refusal.value.status == Status.DENIED and first.status()["state"] == "queued"

    team.kiln("ann", "cancel", first.id)
    team.kiln("op", "cancel", second.id)
    assert second.status()["failure"]["message"] == "the job was cancelled by Op"
    team.kiln("bo", "store", "remove", first.id, status=3)
    assert "kept 2 jobs" in team.kiln("bo", "store", "remove", "--older-than", 0)
    team.kiln("ann", "store", "remove", first.id)
    cluster.kiln("store", "remove", second.id, "--store", cluster.store)
    assert [line["by_name"] for line in logged(cluster, "cancel")] == ["Ann <b>", "Op"]
    assert [(line["job"], line["by"]) for line in logged(cluster, "remove")] == [
        (first.id, team.keys["ann"]),
        (second.id, None),
    ]


def test_only_a_names_submitters_or_an_operator_move_its_aliases(team, cluster):
    team.start_worker()
    add(cluster, result("a"), client=team.ann)
    add(cluster, "reject", client=team.bo)
    team.kiln("ann", "alias", "net@live", 1)
    for words in (("net@live", "--delete"), ("net@default", 1)):
        assert "only the submitters" in team.kiln("bo", "alias", *words, status=3)
    add(cluster, result("b"), client=team.bo)
    team.kiln("bo", "alias", "net@live", 2)
    team.kiln("op", "alias", "net@live", 1)
    moves = [(line["by"], line["previous"], line["version"]) for line in logged(cluster, "alias")]
    assert moves == [(team.keys["ann"], 0, 1), (team.keys["bo"], 1, 2), (team.keys["op"], 2, 1)]

    kill(cluster.broker)
    local = ("--store", cluster.store)
    assert "version 1, set by Op" in cluster.kiln("alias", "net@live", *local)
    submitters = [(row["submitter"], row["submitter_name"]) for row in cluster.json("models", *local)]
    assert submitters == [(team.keys["bo"], None), (team.keys["ann"], "Ann <b>")]


def test_a_zoo_does_not_starve_a_single_job(team, cluster):
    zoo = [team.ann.submit(cluster.model, cluster.script(f"succeed {index}")) for index in range(4)]
    single = team.bo.submit(cluster.model, cluster.script("succeed"))
    team.start_worker()
    zoo[-1].wait()
    started = re.findall(r'job_started job="(\w+)"', cluster.read_log())
    assert started == [job.id for job in (zoo[0], single, *zoo[1:])]
