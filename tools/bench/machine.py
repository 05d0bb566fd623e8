"""What the benchmarks need to know of the processor."""

import platform
import re
from importlib.metadata import version
from pathlib import Path

# The features that decide which int8 instructions a runtime uses.
INT8_FEATURES = ("avx2", "avx512bw", "avx_vnni", "avx512_vnni", "amx_int8", "asimddp", "i8mm")


def _field(name: str) -> str:
    found = re.search(rf"^(?:{name})\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return found[1] if found else ""


def int8_features() -> list[str]:
    return [feature for feature in INT8_FEATURES if feature in _field("flags|Features").split()]


def saturates() -> bool:
    """Do the runtimes sum products of uint8 and int8 in 16 bits here?"""
    return set(int8_features()) in ({"avx2"}, {"avx2", "avx512bw"})


def describe() -> str:
    peers = ", ".join(f"{package} {version(package)}" for package in ("onnxruntime", "openvino", "nncf"))
    return f"{_field('model name') or platform.machine()} ({', '.join(int8_features())}); {peers}"
