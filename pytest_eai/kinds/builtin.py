"""Offers the built-in kinds, through the same hook as another package's."""

from pytest_eai.kinds.aa_lcr import AaLcr
from pytest_eai.kinds.answer import Answer, Judged
from pytest_eai.kinds.base import Kind
from pytest_eai.kinds.bfcl.kind import Bfcl
from pytest_eai.kinds.exact_answer import ExactAnswer
from pytest_eai.kinds.generated.tasks import KINDS
from pytest_eai.kinds.hle import Hle
from pytest_eai.kinds.lite.kinds import LiteReasoning, LiteRecall, LiteTools
from pytest_eai.kinds.tool_calls import ToolCalls
from pytest_eai.kinds.traffic import Traffic


def pytest_eai_kinds() -> list[Kind]:
    return [
        Answer(),
        Judged(),
        ExactAnswer(),
        ToolCalls(),
        Traffic(),
        Bfcl(),
        Hle(),
        AaLcr(),
        LiteTools(),
        LiteReasoning(),
        LiteRecall(),
        *(kind() for kind in KINDS.values()),
    ]
