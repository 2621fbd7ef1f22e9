"""The deadline annotation of a NodeClaim, and how drainlog tells its own from Karpenter's or a person's."""

import re
from typing import NamedTuple

from drainlog.model import names
from drainlog.model.actions import WriteDeadline
from drainlog.model.facts import NodeClaimFact
from drainlog.model.units import Instant, format_instant, parse_instant

# Karpenter reads nothing looser, and a value that it cannot read stops the drain altogether.
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


class ClaimDeadline(NamedTuple):
    at: Instant | None  # None if it is malformed
    basis: Instant | None  # if drainlog wrote it: the drain's deadline, before late allowances were added


def deadline_on(claim: NodeClaimFact) -> ClaimDeadline | None:
    text = claim.annotations.get(names.CLAIM_DEADLINE)
    if text is None:
        return None
    # The mark repeats the value, so that it lapses when anyone else overwrites the deadline.
    written, _, basis = claim.annotations.get(names.OWNS_DEADLINE, "").partition(" for ")
    return ClaimDeadline(_instant(text), _instant(basis) if written == text else None)


def karpenters_deadline(claim: NodeClaimFact) -> Instant | None:
    """Gives the deadline that Karpenter reads from the claim as it is now, or is about to write on it."""
    if claim.deleted is None:
        return None
    if written := deadline_on(claim):
        return written.at
    return None if claim.termination_grace_period is None else claim.deleted + claim.termination_grace_period


def _instant(text: str) -> Instant | None:
    try:
        return parse_instant(format_instant(parse_instant(text))) if _RFC_3339.fullmatch(text) else None
    except (ValueError, OverflowError):  # its zone can carry it outside the years that can be written
        return None


def deadline_patch(claim: NodeClaimFact, action: WriteDeadline) -> dict[str, str | None]:
    """The annotations to set, or with None to remove, given the claim as it is now."""
    present = deadline_on(claim)
    value = None if action.deadline is None else format_instant(action.deadline)
    if action.basis is None:
        replaceable = present is not None and (present.basis is not None or present.at is None)
        return {names.CLAIM_DEADLINE: value, names.OWNS_DEADLINE: None} if replaceable else {}
    # On a claim that is not being deleted, it would lie in wait and turn a later drain into an instant kill.
    if claim.deleted is None or (present and present.basis is None and present.at and present.at <= action.basis):
        return {}
    return {names.CLAIM_DEADLINE: value, names.OWNS_DEADLINE: f"{value} for {format_instant(action.basis)}"}
