"""An installed Kiln, moved to another folder and cut off from all that built it."""

import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import kiln
from support.graphs import mlp, random_feeds, save_feeds, save_model

CMAKE = Path(sys.executable).parent / "cmake"
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so|ld-linux")


def output(*command, **options):
    done = subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def libraries(binary):
    listing = output(shutil.which("ldd"), binary, env={})
    assert "not found" not in listing
    return [Path(path) for path in re.findall(r"(/.+) \(0x", listing)]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("install")
    output(CMAKE, "--install", kiln.BUILD, "--prefix", folder / "first")
    moved = (folder / "first").rename(folder / "moved here")
    yield moved
    shutil.rmtree(moved)


@functools.cache
def commands():
    """Each command's flags, from its help."""
    names = re.findall(r"^  (\w+) +[A-Z]", output(kiln.KILN, "--help"), re.M)
    assert {"convert", "verify", "store"} <= set(names)
    helps = {name: output(kiln.KILN, name, "--help") for name in names}
    return {name: set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", text, re.M)) for name, text in helps.items()}


@pytest.mark.parametrize("binary", ["bin/kiln", "lib/libkiln.so", "lib/libkiln_cpu.so"])
def test_only_the_c_library_comes_from_outside(prefix, binary):
    outside = [path for path in libraries(prefix / binary) if not path.resolve().is_relative_to(prefix)]
    assert outside and all(GLIBC.match(path.name) for path in outside), outside


def test_bundled_libraries_have_their_licences(prefix):
    licences = prefix / "share/doc/kiln/licenses"
    assert "Mozilla Public License" in (licences / "zeromq/LICENSE").read_text()
    assert {"onnxruntime-cpp", "libstdcxx", "lmdb", "openssl"} <= {path.name for path in licences.iterdir()}
    assert all(len(list(folder.iterdir())) > 1 for folder in licences.iterdir())


def convert_command(prefix, folder):
    save_model(mlp(), folder / "model.onnx")
    save_feeds(random_feeds(mlp()), folder / "samples")
    flags = "--samples samples --goal size --threads 1 -o out.onnx"
    return [prefix / "bin/kiln", "convert", "model.onnx", *flags.split()]


def test_it_converts_with_an_empty_environment(prefix, tmp_path):
    assert output(*convert_command(prefix, tmp_path), cwd=tmp_path, env={}).startswith("verified")
    converted, original = kiln.stock_session(tmp_path / "out.onnx"), kiln.stock_session(mlp())
    assert 0 < kiln.session_error(converted, original, random_feeds(mlp(), 8, seed=5)) < 0.05


@needs("bwrap")
def test_it_converts_where_there_is_nothing_but_the_c_library(prefix, tmp_path):
    bwrap = shutil.which("bwrap")
    if subprocess.run([bwrap, "--dev-bind", "/", "/", "--proc", "/proc", "true"]).returncode:
        pytest.skip("this machine does not allow bwrap its namespaces")
    visible = [prefix, "/sys", *(path for path in libraries(kiln.KILN) if GLIBC.match(path.name))]
    mounts = [word for path in visible for word in ("--ro-bind", path, path)]
    root = ["--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp", *mounts, "--bind", tmp_path, "/job"]
    summary = output(bwrap, *root, "--chdir", "/job", *convert_command(prefix, tmp_path), env={})
    assert summary.startswith("verified") and (tmp_path / "out.onnx").exists()


def test_cmake_finds_the_client_library(prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(kiln {output(kiln.KILN, "--version").split()[1]} REQUIRED)
        add_executable(user "{prefix}/share/doc/kiln/examples/convert.c")
        target_link_libraries(user kiln::client)
    """)
    output(CMAKE, "-S", tmp_path, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    output(CMAKE, "--build", tmp_path / "build")
    assert prefix / "lib/libkiln.so.0" in libraries(tmp_path / "build/user")


def test_every_command_has_examples_that_use_its_flags():
    for name in commands():
        examples = output(kiln.KILN, name, "--help").split("Examples:\n")[1]
        assert f"kiln {name}" in examples
        for used, rest in re.findall(r"kiln (\w+)([^&\n]*)", examples.replace("\\\n", "")):
            assert set(re.findall(r"--[\w-]+", rest)) <= commands()[used]


def test_the_man_page_has_every_command_and_flag(prefix):
    text = (prefix / "share/man/man1/kiln.1").read_text().replace("\\&", "").replace("\\-", "-")
    for name, flags in commands().items():
        assert f'.SS "kiln {name} ' in text and flags <= set(re.findall(r"--[\w-]+", text))


def complete_in_bash(prefix, line):
    script = """source "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
        _kiln kiln "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}"; echo "${COMPREPLY[@]}" """
    return output("bash", "-c", script, prefix / "share/bash-completion/completions/kiln", *line.split(" "))


def complete_in_fish(prefix, line):
    script = "source $argv[1]; complete -C $argv[2] | cut -f1"
    return output("fish", "-Nc", script, prefix / "share/fish/vendor_completions.d/kiln.fish", line)


def complete_in_zsh(prefix, line):
    """zsh completes only on a terminal, so this types at one and prints what would be offered."""
    script = r"""
        zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell "fpath=(${(q)1} \$fpath); autoload compinit; compinit -uD"
        zpty -w shell 'compadd() { local -a m; builtin compadd -O m "$@"; print -l "" "got:"$^m
            builtin compadd "$@" }; comppostfuncs=(exit)'
        zpty -wn shell "$2"$'\t'; zpty -r shell"""
    screen = output("zsh", "-fc", script, "zsh", prefix / "share/zsh/site-functions", line, timeout=60)
    return " ".join(re.findall(r"^got:(\S+)", screen, re.M))


@pytest.mark.parametrize(
    "complete",
    [
        complete_in_bash,
        pytest.param(complete_in_fish, marks=needs("fish")),
        pytest.param(complete_in_zsh, marks=needs("zsh")),
    ],
)
def test_completion(prefix, complete):
    def offers(line):
        return set(complete(prefix, line).split())

    assert offers("kiln ") == set(commands())
    assert offers("kiln verify --") == commands()["verify"] | {"--help"}
    assert offers("kiln convert model.onnx --precision fp") == {"fp8", "fp16", "fp32"}
    assert "gc" in offers("kiln store g")
