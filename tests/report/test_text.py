from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_eai.records.errors import UsageError
from pytest_eai.report.files import write_report
from pytest_eai.report.text import one_line, printable


def test_unsafe_characters_become_visible():
    assert printable("a\x1b[2J\r\x9b\u202e\ud800\uffff") == r"a\x1b[2J\r\x9b\u202e\ud800\uffff"


def test_ordinary_text_in_any_script_is_left_alone():
    text = "naïve 模型\u3000می\u200cشود 👩\u200d💻\n\tC:\\models"
    assert printable(text) == text


@given(st.text(st.characters(exclude_categories=())))
def test_one_line_is_one_line_that_xml_can_carry(text):
    line = one_line(text)
    element = ElementTree.Element("case", message=line)
    assert ElementTree.fromstring(ElementTree.tostring(element)).get("message") == line
    assert len(line.splitlines()) <= 1


def test_a_report_is_written_as_utf8_into_new_folders(tmp_path):
    write_report(tmp_path / "a/b/report.csv", "±\r\n")
    assert (tmp_path / "a/b/report.csv").read_bytes() == b"\xc2\xb1\r\n"


def test_a_report_that_cannot_be_written_names_the_path_and_the_cause(tmp_path):
    with pytest.raises(UsageError, match=f"{tmp_path.name}: Is a directory"):
        write_report(tmp_path, "text")
