"""Packs what a GPU machine needs to test and time Kiln: programs, their libraries, and the scripts in
on_card/. The models travel without weights."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from gpu_bundle import networks
from support import kiln

LIMIT_BYTES = 60_000_000
PROGRAMS = ("cuda_hardware", "bundle_timer")


def environment_libraries(program: Path) -> list[Path]:
    """Those that a bare machine lacks. The C library and CUDA's are the machine's own."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    found = (Path(path) for path in re.findall(r"=> (/\S+)", listing))
    return [path for path in found if path.resolve().is_relative_to(Path(sys.prefix).resolve())]


def fill(root: Path, programs: list[Path], libraries: list[Path], is_tiny: bool = False) -> None:
    scripts = [*Path(__file__).with_name("on_card").glob("*.py"), kiln.ROOT / "LICENSE"]
    for folder, paths in {"bin": programs, "lib": libraries, ".": scripts}.items():
        (root / folder).mkdir(parents=True, exist_ok=True)
        for path in paths:
            shutil.copy(path, root / folder / path.name)
    networks.write_all(root / "models", is_tiny)


def main(archive: Path) -> None:
    programs = [kiln.KILN, *(kiln.BUILD / "tests" / name for name in PROGRAMS)]
    providers = [kiln.CPU_PROVIDER, kiln.BUILD / "lib" / "libkiln_cuda.so"]
    lapack = Path(sys.prefix, "lib", "libopenblas.so.0")  # It is opened by name.
    needed = {
        lapack,
        *(path for each in (*programs, *providers, lapack) for path in environment_libraries(each)),
    }
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch) / "kiln-cuda"
        fill(root, programs, [*providers, *needed])
        with tarfile.open(archive, "w:xz", preset=1) as tar:
            tar.add(root, root.name)
    size = archive.stat().st_size
    print(f"{archive}: {size / 1e6:.1f} MB")
    print(f"On the GPU machine: tar xf {archive.name} && python3 kiln-cuda/run.py RESULTS")
    if size > LIMIT_BYTES:
        sys.exit(f"The bundle is over its limit of {LIMIT_BYTES / 1e6:.0f} MB.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
