"""What the kiln command calls: flags in, SCRATCH/prepared.json out, and events on descriptor 3.

clients/cli/front_end.c is the other end. It drops what the libraries print, which may hold a password.
"""

import argparse
import dataclasses
import json
import os
import sys
from pathlib import Path

EVENTS_FD = 3
FAILED, UNEQUIPPED = 1, 4


def _tell(line: str) -> None:
    os.write(EVENTS_FD, " ".join(line.split()).encode(errors="replace")[:2000] + b"\n")


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for name in ("source", "task", "columns", "preprocessor", "metric", "max-error", "target", "prompt"):
        parser.add_argument(f"--{name}")
    for name in ("scratch", "samples"):
        parser.add_argument(f"--{name}", type=Path)
    parser.add_argument("--trust-remote-code", action="store_true")
    return parser.parse_args()


def main() -> int:
    if sys.hexversion < 0x030A0000:
        _tell(f"error 1 {sys.executable} is older than Python 3.10; set KILN_PYTHON to a newer one")
        return UNEQUIPPED
    from .errors import INPUT, MissingPackage, Refusal, quoted
    from .prepare import Request, prepare, prepare_prompt

    flags = vars(_parse())
    prompt = flags.pop("prompt")
    request = Request(**flags, say=lambda text: _tell(f"say {text}"))
    try:
        if prompt is None:
            job = prepare(request)
            result = dataclasses.asdict(job) | {"about": job.save_about(request.scratch)}
            result["inputs"] = [path for path in job.inputs if str(path).isprintable()]
        else:
            result = dataclasses.asdict(prepare_prompt(request, prompt))
        (request.scratch / "prepared.json").write_text(json.dumps(result, default=str))
    except Refusal as refusal:
        _tell(f"error {refusal.status} {refusal.message}")
        return UNEQUIPPED if isinstance(refusal, MissingPackage) else FAILED
    except Exception as error:  # Nearly always a library's, over a file that it did not expect.
        _tell(f"error {INPUT} cannot prepare {request.source}: {type(error).__name__}: {quoted(error)}")
        return FAILED
    return 0
