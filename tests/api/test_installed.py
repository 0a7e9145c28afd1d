"""What `cmake --install` leaves, after it has been moved."""

import json
import re
import shlex
import shutil

import pytest
from support import harness

SHORT = {"weak_play.episodes": 16, "grpo.steps": 1, "grpo.eval_episodes": 2}
SHORT |= {"before.episodes": 2, "after.episodes": 2}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    harness.run("--install", harness.BUILD, "--prefix", folder / "first", program="cmake")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.glob("lib*/**/libespalier.so"))


def pkg_config(library):
    env = {"PKG_CONFIG_PATH": str(library.parent / "pkgconfig")}
    flags = harness.run("--cflags", "--libs", "espalier", program="pkg-config", env=env).stdout
    return [*shlex.split(flags), f"-Wl,-rpath,{library.parent}"]


@pytest.mark.parametrize("tool", ["pkg-config", "find_package"])
def test_the_example_builds_and_its_agent_learns(prefix, library, tmp_path, tool):
    example = prefix / "share" / "doc" / "espalier" / "examples" / "library"
    if tool == "pkg-config":
        strict = ["-std=c99", "-Wall", "-Wextra", "-pedantic", "-Werror"]
        flags = [*strict, *example.glob("*.c"), *pkg_config(library), "-lm"]
        harness.run(*flags, "-o", tmp_path / "lift", program="cc")
    else:
        flags = ["-S", example, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}"]
        harness.run(*flags, program="cmake")
        harness.run("--build", tmp_path, program="cmake")
    printed = harness.run(program=tmp_path / "lift", cwd=tmp_path).stdout
    before, after = map(float, re.fullmatch(r"success: (\S+)\nsuccess: (\S+)\n", printed).groups())
    assert after > before + 0.25
    refusal = harness.run("train", "--resume", "--out", tmp_path / "agent", status=2).stderr
    assert "own:soft-clip is a loss that a program adds" in refusal


def test_the_manual_s_program_works_as_cpp_and_the_library_says_nothing(library, tmp_path):
    if not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    page = (harness.ROOT / "docs" / "library.md").read_text()
    source, loss = re.findall(r"```c\n(.*?)```", page, re.DOTALL)
    assert loss in (harness.ROOT / "examples" / "library" / "soft_clip.c").read_text()
    flags = ["-std=c++11", "-Wall", "-pedantic", "-Werror", "-x", "c++", "-", *pkg_config(library)]
    harness.run(*flags, "-o", tmp_path / "program", program="c++", stdin=source)
    done = harness.run(program=tmp_path / "program")
    assert (done.stdout, done.stderr) == ("1.00\n", "")


def symbols(library, which):
    lines = harness.run("-D", which, library, program="nm").stdout.splitlines()
    return {line.split()[-1].split("@")[0] for line in lines if " A " not in line}


def test_the_library_exports_the_header_and_leaves_the_process_alone(prefix, library):
    header = (prefix / "include" / "espalier" / "espalier.h").read_text()
    assert symbols(library, "--defined-only") == set(re.findall(r"\b(esp_\w+)\((?!\*)", header))
    # nvcc's host stubs of device functions, which are never called, name plain exit.
    unwanted = {"_exit", "puts", "printf", "sigaction", "MPI_Finalize"}
    assert not symbols(library, "--undefined-only") & unwanted


def test_the_demo_runs_by_name(prefix, tmp_path):
    (tmp_path / "link").symlink_to(prefix / "bin" / "espalier")
    (tmp_path / "demo").mkdir()
    flags = ["--threads", 1, *harness.set_flags(SHORT)]
    harness.run("run", "demo", *flags, program=tmp_path / "link", cwd=tmp_path)
    summary = json.loads((tmp_path / "runs" / "demo" / "summary.json").read_text())
    assert summary["after"]["episodes"] == 2


def test_a_file_comes_before_a_recipe_s_name_and_a_wrong_name_gets_the_list(prefix, tmp_path):
    def refusal(name, program=prefix / "bin" / "espalier"):
        flags = ["run", name, "--out", "out"]
        return harness.run(*flags, program=program, cwd=tmp_path, status=2).stderr

    (tmp_path / "demo").write_text("version: 1\n")
    assert 'demo: there are no "stages"' in refusal("demo")
    assert re.search(r'unknown recipe "dmeo".* demo, glider', refusal("dmeo"))
    (tmp_path / "alone").mkdir()
    assert "install again" in refusal("atpo", shutil.copy(harness.PROGRAM, tmp_path / "alone"))


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("tr", "train"),
        ("run dem", "demo"),
        ("install sci", "scienceworld"),
        ("train --lora-ra", "--lora-rank"),
        ("train --no-shu", "--no-shuffle"),
        ("train --resume --method gs", "gspo"),
        ("train --method=gs", "gspo"),
        ("train --overlong ", "refuse truncate"),
        ("eval --env baby", "babyai:"),
        ("eval --strategy refl", "reflexion"),
        ("eval --env qa:da", ""),
        ("eval --model ", ""),
        ("nonsense --", ""),
    ],
)
def test_bash_completes(prefix, line, offered):
    script = """
        source "$0/share/bash-completion/completions/espalier"
        COMP_LINE="espalier $1" COMP_POINT=$((9 + ${#1}))
        _espalier "$0/bin/espalier" "${1##*[ =:]}"
        echo "${COMPREPLY[*]}"
    """
    done = harness.run("-c", script, prefix, line, program="bash")
    assert (done.stdout, done.stderr) == (offered + "\n", "")


def test_the_manual_lists_the_packages_that_a_build_needs():
    needed = re.findall(r"^build (\S+)", (harness.ROOT / "scripts/packages.sh").read_text(), re.M)
    page = (harness.ROOT / "docs" / "install.md").read_text()
    assert set(re.search(r"apt install (gcc.*?)```", page, re.S)[1].split()) == {*needed, "\\"}
