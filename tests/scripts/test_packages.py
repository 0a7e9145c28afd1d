"""scripts/packages.sh, with a PATH that holds only stand-ins for the programs it runs."""

import pytest
from support import harness


@pytest.fixture
def install(tmp_path):
    def run(programs, *groups, status=0):
        for name, body in {"env": 'shift; exec "$@"', **programs}.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        script = harness.ROOT / "scripts" / "packages.sh"
        return harness.run(*groups, program=script, status=status, env={"PATH": str(tmp_path)})

    return run


APT = {"apt-get": 'echo "apt-get $*"'}


def test_nothing_happens_when_all_is_present(install):
    present = dict.fromkeys(["pkg-config", "python3", "mpicc", "mpirun", "ip", "bwrap"], "")
    done = install({**APT, **present}, "test", "python")
    assert done.stdout + done.stderr == ""


@pytest.mark.parametrize(("user", "sudo_calls"), [(0, 0), (1000, 2)])
def test_only_what_is_missing_is_installed(install, user, sudo_calls):
    programs = {**APT, "id": f"echo {user}", "sudo": 'echo sudo; exec "$@"', "clang-format": ""}
    done = install(programs, "lint")
    assert done.stderr.endswith("apt-get: clang-tidy\n")
    assert done.stdout.endswith(" clang-tidy\n")
    assert done.stdout.count("sudo") == sudo_calls


def test_without_sudo_the_command_is_given(install):
    done = install({**APT, "id": "echo 1000"}, "test", status=1)
    assert "apt-get install libcmocka-dev" in done.stderr


def test_other_systems_get_a_list(install):
    listed = install({}, "python", "lint", status=1).stderr
    assert "try again: python3-venv clang-format clang-tidy" in listed


def test_the_cuda_toolkit_says_which_section_of_debian_has_it(install):
    programs = {**APT, "id": "echo 0", "c++": "", "apt-cache": ""}
    assert "Add Debian's non-free" in install(programs, "cuda", status=1).stderr
    done = install({**programs, "apt-cache": "echo Version: 11.8"}, "cuda")
    assert done.stdout.endswith(" nvidia-cuda-toolkit\n")
