"""AA-LCR: questions over sets of documents of about 100,000 tokens."""

import csv
import unicodedata
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

from pytest_eai.kinds.downloads import HubFile
from pytest_eai.kinds.entry import check_entry, choose, entry_error
from pytest_eai.kinds.judged import JudgedKind
from pytest_eai.records.errors import UsageError
from pytest_eai.records.suite import EvalSpec
from pytest_eai.records.task import Task

STANDARD_COUNT = 25
DEFAULT_VERSION = "1.1"
QUESTIONS = "AA-LCR_Dataset.csv"
DOCUMENTS = "extracted_text/AA-LCR_extracted-text.zip"

_REPOSITORY = "ArtificialAnalysis/AA-LCR"
# The revision, and the hash of its questions. The documents are the same in both.
_VERSIONS = {
    "1.0": (
        "bdae010bbce259820c0e34c1d7cce210d966fb75",
        "2f90d9c30cfb4dd8df2c0f46547c384065e4c76917bd347a9a97bf797235c1ea",
    ),
    "1.1": (
        "9a77ef56b717057ade24ceab4d273712a0b4f19e",
        "aea5198982436fa774f616964bbeb34716de9e94368a123275b9355765c9b73b",
    ),
}
_DOCUMENTS_SHA256 = "5e839249826f6b9bd5324f0d139089c9dc481ccb3f212a6dfad00c51045d9d8a"
_COLUMNS = (
    "question_id",
    "document_category",
    "document_set_id",
    "question",
    "answer",
    "data_source_filenames",
)
_UTF8_FLAG = 0x800

_Row = dict[str, str]


class AaLcr(JudgedKind):
    name = "aa-lcr"
    output_tokens = 3_000
    rules = """\
Only the response's final answer counts, and it must be a single one. A response that offers \
several, or none, is incorrect. The final answer is correct if it says what the key says.
Equal numbers match in any notation or scale: 0.16 and 16%, or 2.5 million and 2,500,000.
If the question demands a format, the answer must be in that format.
If the question asks for a sorted list, it may be sorted with or without titles and articles."""

    def load(self, spec: EvalSpec) -> list[Task]:
        check_entry(spec, "version")
        questions, documents = _files(spec)
        rows = _read_questions(questions)
        categories = {id: row["document_category"] for id, row in rows.items()}
        chosen = [rows[id] for id in choose(spec, categories, STANDARD_COUNT)]
        texts = _read_documents(documents, {name for row in chosen for name in _names(row)})
        return [self._task_of(row, [texts[name] for name in _names(row)]) for row in chosen]

    def longest_prompt_tokens(self, spec: EvalSpec) -> int:
        return 114_563  # question 69 in cl100k_base, by the data set's own count

    def _task_of(self, row: _Row, documents: Sequence[str]) -> Task:
        question = row["question"]
        messages = [{"role": "user", "content": _prompt(documents, question)}]
        category = row["document_category"]
        return self.task(row["question_id"], category, messages, question, row["answer"])


def _prompt(documents: Sequence[str], question: str) -> str:
    blocks = [
        "BEGIN INPUT DOCUMENTS",
        *(f"BEGIN DOCUMENT {n}:\n{text}\nEND DOCUMENT {n}" for n, text in enumerate(documents, 1)),
        "END INPUT DOCUMENTS",
        "Use the documents above to answer the question that follows.",
        "START QUESTION",
        question,
        "END QUESTION",
    ]
    return "\n\n".join(blocks)


def _files(spec: EvalSpec) -> tuple[Path, Path]:
    version = str(spec.options.get("version", DEFAULT_VERSION))
    if version not in _VERSIONS:
        raise entry_error(spec, f"`options.version` must be {' or '.join(_VERSIONS)}.")
    if folder := spec.datasets.get(AaLcr.name):
        return folder / QUESTIONS, folder / DOCUMENTS
    revision, questions_sha256 = _VERSIONS[version]
    return (
        HubFile(AaLcr.name, _REPOSITORY, revision, QUESTIONS, questions_sha256).fetch(),
        HubFile(AaLcr.name, _REPOSITORY, revision, DOCUMENTS, _DOCUMENTS_SHA256).fetch(),
    )


def _read_questions(path: Path) -> dict[str, _Row]:
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            listed = list(csv.DictReader(file, strict=True))
    except (OSError, ValueError, csv.Error) as error:
        raise _unusable(path, str(error)) from error
    rows: dict[str, _Row] = {}
    for number, row in enumerate(listed, 1):
        if missing := [column for column in _COLUMNS if not row.get(column)]:
            raise _unusable(path, f"row {number} has no {', '.join(missing)}")
        if rows.setdefault(row["question_id"], row) is not row:
            raise _unusable(path, f"row {number} has the question_id of an earlier one")
    return rows


def _names(row: _Row) -> list[str]:
    """The question's documents, in order. Their folder may hold others."""
    folder = f"lcr/{row['document_category']}/{row['document_set_id']}"
    names = row["data_source_filenames"].split(";")
    return [unicodedata.normalize("NFC", f"{folder}/{name}") for name in names]


def _read_documents(path: Path, names: set[str]) -> dict[str, str]:
    try:
        with zipfile.ZipFile(path) as archive:
            members = {_member_name(member): member for member in archive.infolist()}
            if missing := names - members.keys():
                raise _unusable(path, f"it lacks {min(missing)!r}")
            return {name: archive.read(members[name]).decode() for name in names}
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise _unusable(path, str(error)) from error


def _member_name(member: zipfile.ZipInfo) -> str:
    """The published zip has UTF-8 names that are not flagged as such, one of them decomposed."""
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        name = name.encode("cp437").decode(errors="replace")
    return unicodedata.normalize("NFC", name)


def _unusable(path: Path, problem: str) -> UsageError:
    return UsageError(
        f"{path} is not usable as AA-LCR: {problem}. `datasets: aa-lcr` should name a folder that "
        f"holds {QUESTIONS} and {DOCUMENTS} from the data set {_REPOSITORY}."
    )
