"""Conversations with a broker, and the records of stores, in the notation of script.h."""

import hashlib
import json
import struct

import msgpack

CONTENT = b"some bytes"
DIGEST = hashlib.sha256(CONTENT)
BLOB = {"hash": DIGEST.hexdigest(), "size": len(CONTENT)}
SPEC = {
    "name": "net",
    "options": {"precision": "int8", "max-error": "0.02", "keep-ops": "Conv", "threads": "1"},
    "model": "m",
    "files": [BLOB | {"path": "m"}],
}
OUTCOME = {"verdict": "verified", "files": [BLOB | {"path": p} for p in ("report.json", "model.onnx")]}
FAILURE = {"error": {"status": 5, "message": "no"}}
TUNING = {"version": 1, "choices": {"a": "b"}}
JOBS = [letter * 16 for letter in "abcde"]
WORKER = {"worker": "1" * 16, "platform": "2" * 16, "device": "cpu", "precisions": ["int8"], "verifier": 2}


def script(*entries):
    def encode(part):
        return part if isinstance(part, bytes) else json.dumps(part).encode()

    return b"\n\n".join(b"\n\t".join(map(encode, entry)) for entry in entries)


def ask(op, *payload, **fields):
    return {"v": 1, "op": op} | fields, *payload


def messages():
    yield "good-spec", script([SPEC | {"samples": "s", "recipe": "m"}])
    yield "good-outcome", script([OUTCOME])
    yield "good-failure", script([FAILURE])
    yield (
        "good-packed",
        msgpack.packb(SPEC | {"more": [None, True, -1, -200, 2**40, 0.5, "x" * 40, [0] * 16]}),
    )
    yield "bad-binary", msgpack.packb(SPEC | {"more": b""})
    yield "bad-huge-array", b"\x81\xa1v\xdd\xff\xff\xff\xff"


def conversations():
    a, b, *_ = JOBS
    put = ask("put", CONTENT, **BLOB, offset=0)
    start = put, ask("submit", SPEC, job=a, priority=1), ask("lease", **WORKER, description="w")
    finish = ask("finish", OUTCOME | {"tuning": TUNING}, **WORKER, lease=2, cacheable=True)
    beat = ask("heartbeat", b"log", **WORKER, lease=2, stage="fuse", fraction=0.5, log_offset=0)
    looks = ask("status"), ask("list", limit=9, before=9), ask("logs", job=a, offset=0, follow=True)
    yield "good-job", script(*start, beat, *looks, finish, ask("job", job="net", by_name=True), ask("tuning"))
    yield "good-cached", script(*start, finish, ask("submit", SPEC, job=b), start[2], ask("remove", job=a))
    alias = ask("alias", name="net", alias="live", to="1")
    by_name = ask("job", job="net@live", precision="int8"), ask("job", job="net", by_name=True, target="kiln")
    lists = ask("models", brief=True, limit=1, after={"name": "a", "version": 2}), ask("aliases", name="net")
    ends = ask("alias", name="net", alias="live", delete=True), ask("remove", job="net@1")
    yield "good-versions", script(*start, finish, alias, *by_name, *lists, *ends)
    yield "bad-earlier-verifier", script(ask("lease", **WORKER | {"verifier": 1}))
    failure = ask("finish", FAILURE, **WORKER, lease=2, retry=False)
    yield "good-failure", script(*start, failure, ask("job", job=a), ask("remove", finished_before_ms=2**62))
    owned = ask("submit", SPEC, job=b, attached=True, owner=WORKER["worker"], memory_mib=1, timeout_s=1)
    ends = ask("job", job=b, revision=0), ask("release", job=b), ask("cancel", job="aaaa")
    yield "good-leaving", script(*start, owned, ask("leave", **WORKER), *ends, ask("list", state="queued"))
    yield "good-blobs", script(put, ask("get", **BLOB, offset=0), ask("gc"))
    yield "good-packed", b"\x83\xa1v\x01\xa2op\xa6status\xa1x\x95\xc0\xcb12345678\xd1ab\xd9\x01a\xde\0\0"
    yield "bad-missing-file", script(start[1])


def visit():
    """What records_fuzz.c asks of each store."""
    queued, running, done, failed, _ = JOBS
    return script(
        *(ask(op) for op in ("list", "status", "tuning", "models")),
        ask("aliases", name="net"),
        ask("job", job="net@1"),
        ask("job", job=done),
        ask("heartbeat", b"more", **WORKER, lease=7, log_offset=3),
        ask("logs", job=running),
        ask("finish", OUTCOME | {"tuning": TUNING}, **WORKER, lease=7),
        ask("alias", name="net", alias="next", to="1"),
        ask("submit", SPEC, job=JOBS[4]),
        ask("lease", **WORKER),
        ask("cancel", job=queued),
        ask("remove", job=failed),
        ask("gc"),
        ask("job", job="net", by_name=True),
    )


def stores():
    def key(table, owner, part=0):
        return b"%d" % table + struct.pack(">QQ", owner, part)

    def job(sequence, state, ending):
        record = {"job": JOBS[sequence - 1], "name": "net", "key": "k", "precision": "int8", "device": "any"}
        record |= {"state": state, "ending": ending, "attempts": 1, "lease": 5 + sequence, "priority": -1}
        record |= {"worker": "1" * 16, "platform": "2" * 16, "log_bytes": 3 * (state == 1), "later": [1]}
        record |= {"weights": BLOB["hash"][:16]}
        if state == 2:
            record |= {"verdict": "verified", "verifier": 2, "cacheable": True, "version": 1}
        return (key(0, sequence), record), (key(1, sequence), SPEC)

    def old_job(sequence, state, ending):
        """As format 1 laid it out."""
        numbers = (
            sequence,
            5 + sequence,
            1,
            2,
            3,
            3 * (state == 1),
            0,
            0,
            0,
            0,
            state,
            ending,
            1,
            0,
            0,
            state == 2,
        )
        texts = (
            JOBS[sequence - 1],
            "1" * 16,
            "",
            "k",
            "2" * 16,
            "int8",
            "any",
            "verified" * (state == 2),
            "net",
        )
        record = struct.pack("<5Q4Ih6B17s17s17s33s17s16s8s11s128s", *numbers, *map(str.encode, texts))
        return (key(0, sequence), record), (key(1, sequence), SPEC)

    states = (1, 0, 0), (2, 1, 0), (3, 2, 1), (4, 3, 1)
    model = {"name": "net", "last_version": 1, "aliases": [{"alias": "live", "version": 1}]}
    rest = [
        (key(2, 3), OUTCOME),
        (key(2, 4), FAILURE),
        (key(3, 2), b"log"),
        (key(4, 2), TUNING),
        (b"5" + DIGEST.digest(), struct.pack("<QQ", len(CONTENT), len(CONTENT))),
        (b"6" + DIGEST.digest() + bytes(8), CONTENT),
    ]
    entries = [entry for state in states for entry in job(*state)]
    entries += [
        (key(2, 3, 1), {"precision": "int8"}),
        (key(4, 3), {"serial": 20}),
        (key(4, 4, 1), model),
        *rest,
    ]
    old = [
        *(entry for state in states for entry in old_job(*state)),
        (key(4, 1), struct.pack("<Q", 20)),
        *rest,
    ]
    yield "good-store", script(*entries)
    yield "good-old-store", script(*old)
    yield "bad-lost-chunk", script(*entries[:-1])
    yield "bad-state", script(*entries).replace(b'"state": 3', b'"state": 300')
    yield "bad-version", script(*entries).replace(b'"verified", "verifier"', b'"rejected", "verifier"')
    yield "bad-alias", script(*entries).replace(b'"version": 1}]', b'"version": 2}]')
    yield "bad-old-verdict", script(*old).replace(b"verified\0", b"verifie\xff\0")
    yield "bad-old-worker", script(*old).replace(b"1111\0", b"111\xff\0")
    yield "bad-endless-blob", script(*entries, (b"5" + bytes(range(32)), struct.pack("<QQ", 2**62, 2**62)))
    yield "bad-lost-spec", script(entries[0], *entries[2:])
