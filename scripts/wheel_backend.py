"""Packs a build as a wheel: for `make wheel`, and as pip's build backend (PEP 517).

usage: wheel_backend.py CMAKE BUILD_FOLDER WHEEL_FOLDER
"""

import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGES = ("kiln_client", "kiln_hf", "kiln_onnx")
OLDEST_GLIBC, MOST_BYTES = 28, 60_000_000


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    subprocess.run(["make", "-C", ROOT, "wheel"], check=True)
    (wheel,) = (ROOT / "build" / "dist").glob("*.whl")
    shutil.copy(wheel, wheel_directory)
    return wheel.name


def _install(cmake: str, build: Path, tree: Path) -> None:
    for package in PACKAGES:
        source = ROOT / "clients" / "python" / package
        shutil.copytree(source, tree / package, ignore=shutil.ignore_patterns("__pycache__"))
    prefix = tree / "kiln_onnx"
    for component in ("command", "providers"):
        command = [cmake, "--install", str(build), "--prefix", str(prefix), "--component", component]
        subprocess.run([*command, "--strip"], check=True, stdout=subprocess.DEVNULL)
    shutil.rmtree(prefix / "share" / "kiln" / "kiln_hf")  # It is a package of its own here.


def _platform_tag(tree: Path) -> str:
    """From the newest glibc symbol that any of the binaries asks for."""
    minors = [OLDEST_GLIBC]
    for path in [tree / "kiln_onnx" / "bin" / "kiln", *tree.glob("kiln_onnx/lib/**/*.so*")]:
        listing = subprocess.run(["readelf", "--version-info", path], check=True, capture_output=True)
        minors += map(int, re.findall(rb"Name: GLIBC_2\.(\d+)[.\d]* +Flags", listing.stdout))
    return f"manylinux_2_{max(minors)}_{platform.machine()}"


def _metadata(version: str) -> str:
    import tomllib  # pip's Python may lack it, and needs only build_wheel.

    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = ["Metadata-Version: 2.1", f"Name: {project['name']}", f"Version: {version}"]
    lines += [f"Summary: {project['description']}", f"Requires-Python: {project['requires-python']}"]
    lines += [f"Requires-Dist: {each}" for each in project["dependencies"]]
    for extra, requirements in project["optional-dependencies"].items():
        lines += [f"Provides-Extra: {extra}"]
        lines += [f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements]
    lines += ["Description-Content-Type: text/markdown", "", (ROOT / "README.md").read_text()]
    return "\n".join(lines)


def pack(cmake: str, build: Path, folder: Path) -> Path:
    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch)
        _install(cmake, build, tree)
        cache = (build / "CMakeCache.txt").read_text()
        (version,) = re.findall(r"^CMAKE_PROJECT_VERSION:\w+=(.+)", cache, re.M)
        (info := tree / f"kiln_onnx-{version}.dist-info").mkdir()
        shutil.copy(ROOT / "LICENSE", info)
        (info / "METADATA").write_text(_metadata(version))
        (info / "entry_points.txt").write_text("[console_scripts]\nkiln = kiln_onnx:main\n")
        fields = "Wheel-Version: 1.0\nGenerator: kiln\nRoot-Is-Purelib: false\n"
        (info / "WHEEL").write_text(f"{fields}Tag: py3-none-{_platform_tag(tree)}\n")
        folder.mkdir(parents=True, exist_ok=True)
        for earlier in folder.glob("kiln_onnx-*.whl"):
            earlier.unlink()
        subprocess.run([sys.executable, "-m", "wheel", "pack", tree, "--dest-dir", folder], check=True)
    (wheel,) = folder.glob("kiln_onnx-*.whl")
    return wheel


if __name__ == "__main__":
    made = pack(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]))
    if made.stat().st_size > MOST_BYTES:
        sys.exit(f"{made} has {made.stat().st_size} bytes, and should stay under {MOST_BYTES}")
