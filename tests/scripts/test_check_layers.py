import sys

import pytest
from support import harness


def check(src, files, status):
    for name, text in files.items():
        (src / name).parent.mkdir(parents=True, exist_ok=True)
        (src / name).write_text(text)
    script = harness.ROOT / "scripts" / "check_layers.py"
    return harness.run(script, src, program=sys.executable, status=status).stderr


def test_includes_from_above_and_from_the_system_pass(tmp_path):
    text = '#include "base/str.h"\n#include "model/a.h"\n#include "a.h"\n#include <sys/stat.h>\n'
    assert check(tmp_path, {"model/a.c": text, "model/a.h": ""}, 0) == ""


@pytest.mark.parametrize(
    "line", ['#include "engine/b.h"', " # include <engine/b.h>", '#include "../../engine/b.h"']
)
def test_an_include_from_below_is_named(tmp_path, line):
    files = {"compute/cpu/a.c": f"\n{line}\n", "engine/b.h": ""}
    assert "compute/cpu/a.c:2: compute may not include" in check(tmp_path, files, 1)


def test_a_new_folder_must_be_given_a_place(tmp_path):
    assert "extra is no layer" in check(tmp_path, {"extra/a.c": ""}, 1)


@pytest.mark.parametrize("line", ["#include <ctype.h>", "return !strcasecmp(a, b);"])
def test_letters_by_the_locale_are_named(tmp_path, line):
    assert "follows the locale" in check(tmp_path, {"base/a.c": line}, 1)
