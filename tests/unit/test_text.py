import subprocess
import sys

import pytest

from sandpool.text import decode, decode_source, decode_text, encode_source

WESTERN = ["print('café')", "Größe: 5 €", "José Müller,3\n", "print(“hi”)", "total\xa0= 1"]
UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


@pytest.mark.parametrize("encoding", [*UNICODE, "cp1252"])
@pytest.mark.parametrize("text", WESTERN)
def test_western_text_is_read_in_every_usual_encoding(text, encoding):
    decoded = decode(text.encode(encoding))

    assert decoded == (text, encoding)
    assert decoded.is_unicode == (encoding != "cp1252")


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("你好世界", "gb18030"),
        ("こんにちは", "cp932"),
        ("안녕하세요", "cp949"),
    ],
)
def test_other_windows_code_pages_are_detected(text, encoding):
    assert decode(f"print('{text}')".encode(encoding)) == (f"print('{text}')", encoding)


@pytest.mark.parametrize("text", ["à", "ñ", "£5", "Olá", "déjà vu", "Il est à Paris", "é par"])
def test_a_short_answer_in_windows_1252_is_read_rightly(text):
    assert decode_text(f"{text}\r\n".encode("cp1252")) == f"{text}\n"


def test_a_stated_encoding_is_not_questioned():
    assert decode("é".encode(), "latin-1") == ("Ã©", "latin-1")


def test_the_end_of_a_long_file_decides_too():
    text = "x = 1\n" * 100_000 + "print('café')\n"

    assert decode_text(text.encode()) == decode_text(text.encode("cp1252")) == text


@pytest.mark.parametrize("data", [b"", b"\x1b[31mred\x1b[0m", b"GIF89a = 1", b"a\0\0\0\0\0\0"])
def test_what_looks_binary_is_read_as_utf_8(data):
    assert decode_text(data) == data.decode()


@pytest.mark.parametrize(
    "source",
    [
        "# coding: koi8-r\nprint('привет')".encode("koi8-r"),
        "#!/usr/bin/python\n# -*- coding: cp850 -*-\nprint('é')".encode("cp850"),
        "# coding: latin-1\nprint('é')".encode(),
    ],
)
def test_a_python_file_that_declares_its_encoding_keeps_its_bytes(source):
    assert encode_source(decode_source(source), "main.py") == source


@pytest.mark.parametrize("declared", ["utf-8", "ascii", "no-such-codec", "hex", "punycode"])
def test_a_coding_line_that_cannot_be_right_states_nothing(declared):
    code = f"# coding: {declared}\nprint('café')\n"

    assert decode_source(code.encode("cp1252")) == code


def test_chardet_is_loaded_only_when_it_is_needed():
    code = "import sys, sandpool.text; sys.exit('chardet' in sys.modules)"

    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
