"""Builds the program, and puts it in the wheel with its libraries and recipes.

$ESPALIER_BUILD names a build folder to reuse. $CMAKE_ARGS has further options for a new one.
"""

import os
import re
import shlex
import subprocess
from pathlib import Path

from setuptools import Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_py import build_py
from setuptools.errors import ExecError

WORK = Path("build-wheel")


class BuildWithProgram(build_py):  # type: ignore[misc]
    def run(self) -> None:
        super().run()
        if self.editable_mode:
            return
        build = Path(os.environ.get("ESPALIER_BUILD") or WORK / "cmake")
        configure = ["cmake", "-S", ".", "-B", str(build), "-G", "Ninja", "-DESP_TESTS=OFF"]
        configure += ["-DESP_MPI=OFF", *shlex.split(os.environ.get("CMAKE_ARGS", ""))]
        bundle = Path(self.build_lib, "espalier", "bundle")
        try:
            if not (build / "build.ninja").exists():
                subprocess.run(configure, check=True)
            subprocess.run(["scripts/carry.sh", build, bundle, "espalier"], check=True)
        except (OSError, subprocess.CalledProcessError) as error:
            raise ExecError(
                f"cannot build the program ({error}). It needs a C compiler, CMake, Ninja and the"
                " libraries in docs/install.md; `scripts/packages.sh build` installs them"
            ) from error


class Native(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True


class WheelForAnyPython(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


WORK.mkdir(exist_ok=True)
setup(
    version=re.findall(r"project\(espalier VERSION (\S+)", Path("CMakeLists.txt").read_text())[0],
    distclass=Native,
    cmdclass={"build_py": BuildWithProgram, "bdist_wheel": WheelForAnyPython},
    options={"build": {"build_base": str(WORK)}, "egg_info": {"egg_base": str(WORK)}},
)
