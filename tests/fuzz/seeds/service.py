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
WORKER = {"worker": "1" * 16, "platform": "2" * 16, "device": "cpu", "precisions": ["int8"]}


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
        *(ask(op) for op in ("list", "status", "tuning")),
        ask("job", job=done),
        ask("heartbeat", b"more", **WORKER, lease=7, log_offset=3),
        ask("logs", job=running),
        ask("finish", OUTCOME | {"tuning": TUNING}, **WORKER, lease=7),
        ask("submit", SPEC, job=JOBS[4]),
        ask("lease", **WORKER),
        ask("cancel", job=queued),
        ask("remove", job=failed),
        ask("gc"),
    )


def stores():
    def key(table, owner):
        return b"%d" % table + struct.pack(">QQ", owner, 0)

    def job(sequence, state, ending):
        """As kiln_job_record lays it out."""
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

    entries = [
        *job(1, 0, 0),
        *job(2, 1, 0),
        *job(3, 2, 1),
        *job(4, 3, 1),
        (key(2, 3), OUTCOME),
        (key(2, 4), FAILURE),
        (key(3, 2), b"log"),
        (key(4, 1), struct.pack("<Q", 20)),
        (key(4, 2), TUNING),
        (b"5" + DIGEST.digest(), struct.pack("<QQ", len(CONTENT), len(CONTENT))),
        (b"6" + DIGEST.digest() + bytes(8), CONTENT),
    ]
    yield "good-store", script(*entries)
    yield "bad-lost-chunk", script(*entries[:-1])
    yield "bad-verdict", script(*entries).replace(b"verified\0", b"verifie\xff\0")
    yield "bad-worker", script(*entries).replace(b"1111\0", b"111\xff\0")
    yield "bad-endless-blob", script(*entries, (b"5" + bytes(range(32)), struct.pack("<QQ", 2**62, 2**62)))
    yield "bad-lost-spec", script(entries[0], *entries[2:])
