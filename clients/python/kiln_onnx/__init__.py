"""Kiln as a wheel. This folder holds what `make install` would, and the command starts from here."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn

PREFIX = Path(__file__).parent


def get_library_path() -> str:
    """For `onnxruntime.register_execution_provider_library`, by that project's convention for plugins."""
    return str(PREFIX / "lib" / "libkiln_cpu.so")


def get_ep_names() -> list[str]:
    return ["KilnCpuExecutionProvider"]


def main() -> NoReturn:
    """Becomes the kiln command, whose front end then runs in this environment."""
    if not os.environ.get("KILN_PYTHON"):
        os.environ["KILN_PYTHON"] = sys.executable
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores them, and exec would keep that.
        signal.signal(number, signal.SIG_DFL)
    program = str(PREFIX / "bin" / "kiln")
    os.execv(program, [program, *sys.argv[1:]])
