"""What the parts of the judge share."""

import ast
import sys
from collections import Counter
from pathlib import Path

from drainlog.model import names
from drainlog.model.units import MINUTE, SECOND

LAG = 70 * SECOND  # the oldest news on which drainlog may act: a silent watch, and a request on its way
REST = 45 * MINUTE  # longer than any drain with a deadline takes in these scenarios, once nothing goes wrong
REACHED = Counter()  # how often each check was made, by its file and line


class Broken(AssertionError):
    def __init__(self, promise, text):
        super().__init__(f"promise {promise}: {text}")
        self.promise = promise


def require(condition, promise, text):
    caller = sys._getframe(1)
    REACHED[caller.f_code.co_filename, caller.f_lineno] += 1
    if not condition:
        raise Broken(promise, text)


def checks():
    """Every call of `require` by its file and line, with its promise and its words, in the order of the promises."""
    found = {
        (str(path), call.lineno): (str(getattr(call.args[1], "value", "4 or 9")), ast.unparse(call.args[2])[2:-1])
        for path in sorted(Path(__file__).parent.glob("*.py"))
        for call in ast.walk(ast.parse(path.read_text()))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "require"
    }
    return dict(sorted(found.items(), key=lambda item: (int(item[1][0].split()[0]), item[0])))


def serves(pod):
    return pod is not None and pod.phase == "Running" and pod.deleted is None and pod.ready


def comes_back(pod):
    """Whether something is meant to keep one like it running."""
    return pod.owner is not None and pod.owner.kind not in ("DaemonSet", "Node", "Job") and not pod.completes


def has_notice(node):
    """Whether its cloud is about to take it. It knows only the signs that the generator writes."""
    return node.has_taint(names.SPOT_TAINT) or names.INTERRUPT_AT in node.annotations


def since(timeline, start):
    """All values that have held at some time from then on."""
    before = [value for at, value in timeline if at < start]
    return before[-1:] + [value for at, value in timeline if at >= start]
