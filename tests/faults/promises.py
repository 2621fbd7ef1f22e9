"""What the parts of the judge share."""

from drainlog.model import names
from drainlog.model.units import MINUTE, SECOND

LAG = 70 * SECOND  # the oldest news on which drainlog may act: a silent watch, and a request on its way
REST = 45 * MINUTE  # longer than any drain with a deadline takes in these scenarios, once nothing goes wrong


class Broken(AssertionError):
    def __init__(self, promise, text):
        super().__init__(f"promise {promise}: {text}")
        self.promise = promise


def require(condition, promise, text):
    if not condition:
        raise Broken(promise, text)


def has_notice(node):
    """Whether its cloud is about to take it. It knows only the signs that the generator writes."""
    return node.has_taint(names.SPOT_TAINT) or names.INTERRUPT_AT in node.annotations


def since(timeline, start):
    """All values that have held at some time from then on."""
    before = [value for at, value in timeline if at < start]
    return before[-1:] + [value for at, value in timeline if at >= start]
