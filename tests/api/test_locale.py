"""The library in a host that has set a locale. In Turkish, I is not the capital of i."""

import sys
from pathlib import Path

import pytest
from support import harness

TURKISH = "tr_TR.ISO-8859-9"
HOST = f"""
import ctypes, locale, sys
locale.setlocale(getattr(locale, sys.argv[1]), "{TURKISH}")
library = ctypes.CDLL("{harness.BUILD}/libespalier.so")
library.esp_arena_new.restype = ctypes.c_void_p
arena, command = ctypes.c_void_p(library.esp_arena_new()), ctypes.c_void_p()
error = ctypes.create_string_buffer(1024)
failed = library.esp_command_new(arena, b"collect", ctypes.byref(command), error)
for flag in sys.argv[2:]:
    key, value = flag[2:].split("=")
    failed = failed or library.esp_command_set(command, key.encode(), value.encode(), error)
if failed or library.esp_command_run(command, error):
    sys.exit(error.value.decode())
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    if not Path("/usr/share/i18n/locales/tr_TR").exists():
        pytest.skip("needs the package locales")
    folder = tmp_path_factory.mktemp("locales")
    harness.run("-i", "tr_TR", "-f", "ISO-8859-9", folder / TURKISH, program="localedef")
    return lambda *args, **more: harness.run(
        "-c", HOST, *args, program=sys.executable, env={"LOCPATH": str(folder)}, **more
    )


def test_letters_mean_the_same(host, tiny, tmp_path):
    flags = [f"--model={tiny}", "--env=locks:2", "--strategy=REFLEXION", "--episodes=1"]
    flags += ["--max-turns=2", "--max-new-tokens=2"]
    ours, usual = tmp_path / "turkish.jsonl", tmp_path / "usual.jsonl"
    host("LC_CTYPE", *flags, f"--out={ours}")
    harness.run("collect", *flags, "--out", usual)
    assert ours.read_bytes() == usual.read_bytes()


def test_a_decimal_comma_is_refused(host):
    assert "setlocale(LC_NUMERIC" in host("LC_ALL", status=1).stderr
