"""What each route takes. The same types check a request and describe it in the OpenAPI document."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Annotated, TypeVar
from urllib.parse import urlencode

import msgspec
from msgspec import Meta, field

from drainlog.audit.explain.subjects import parse_subject
from drainlog.audit.listings import METHODS
from drainlog.audit.reports import REASONS
from drainlog.errors import BadInput
from drainlog.model.decisions import Phase
from drainlog.model.units import Instant, format_instant, parse_moment, span_of_moment

P = TypeVar("P", bound="Params")

MAX_PAGE = 1000
MAX_VALUE_CHARS = 600
TIMES = ("at", "from", "to", "seen")
_CHOICES = {"phase": tuple(Phase), "method": METHODS, "reason": tuple(map(str, REASONS))}
_LOWER_CASE = ("node", "name", "policy", "namespace", "pod")  # as Kubernetes has them
# The + of a zone's offset, typed into a URL as it is, arrives as a space.
_BARE_PLUS = re.compile(r"(:[0-9]{2}(?:\.[0-9]+)?) ([0-9]{2}:[0-9]{2})$")

Position = Annotated[int, Meta(ge=0, le=2**62)]
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE, description="The most items in a page.")]


class BadParameter(BadInput):
    def __init__(self, parameter: str, problem: str) -> None:
        self.parameter, self.problem = parameter[:80], problem
        super().__init__(f"parameter {self.parameter!r}: {problem}")


class Params(msgspec.Struct, kw_only=True, rename="camel"):
    cluster: Annotated[str, Meta(description="A cluster in the database; by default the server's --cluster.")] = ""


class Span(Params, kw_only=True):
    since: Instant | None = field(default=None, name="from")
    until: Instant | None = field(default=None, name="to")
    limit: Limit = 100


class DrainFilters(Span, kw_only=True):
    node: str | None = None
    policy: Annotated[str | None, Meta(description="The drain's policy.")] = None
    reason: Annotated[str | None, Meta(description="The drain's reason.")] = None
    actor: Annotated[str | None, Meta(description="Who started the drain.")] = None
    phase: Phase | None = None

    def of_drain(self) -> dict[str, str | None]:
        """The filters that only a drain has. A pod that went with no drain has a node too."""
        return {"policy": self.policy, "reason": self.reason, "actor": self.actor, "phase": self.phase}


class DrainsParams(DrainFilters, kw_only=True):
    started: Annotated[bool, Meta(description="Leave out drains that started before `from`.")] = False
    before: Annotated[Position | None, Meta(description="Only drains with a lower id.")] = None


class DrainParams(Params, kw_only=True):
    id: Position
    after: Annotated[Position, Meta(description="Only decisions after this position.")] = 0


class PodsParams(DrainFilters, kw_only=True):
    namespace: str | None = None
    pod: str | None = None
    workload: Annotated[str | None, Meta(description="A name or a part of one, or KIND/NAMESPACE/NAME.")] = None
    method: Annotated[str | None, Meta(description="Such as evicted, forced or abandoned.")] = None
    drain: Position | None = None
    cursor: Annotated[str, Meta(pattern=r"^([0-9]{1,14}:.+)?$", description="As given in `next`.")] = ""


class NodesParams(Params, kw_only=True):
    name: Annotated[str | None, Meta(description="A part of the node's name.")] = None
    policy: str | None = None
    after: Annotated[str | None, Meta(description="Only names after this one.")] = None
    limit: Limit = 100


class RolloutsParams(Params, kw_only=True):
    policy: str | None = None


class ReportParams(Span, kw_only=True):
    namespace: str | None = None
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE, description="The most rows in each list.")] = 20


class ExplainParams(Params, kw_only=True):
    subject: Annotated[str, Meta(description="A name or a part of one, node/NAME or KIND/NAMESPACE/NAME.")]
    at: Instant | None = None
    since: Instant | None = field(default=None, name="from")


class SearchParams(Params, kw_only=True):
    subject: str | None = None
    at: Instant | None = None
    since: Instant | None = field(default=None, name="from")
    seen: Instant | None = None  # when the name meant the pod or node that is wanted


class EventsParams(Span, kw_only=True):
    node: str | None = None
    subject: Annotated[str | None, Meta(description="NAME, or NAMESPACE/NAME.")] = None
    type: Annotated[str | None, Meta(description="Such as drain.started.")] = None
    after: Annotated[Position, Meta(description="Only events after this position.")] = 0


class StreamParams(Params, kw_only=True):
    node: str | None = None
    subject: str | None = None
    type: str | None = None
    after: Annotated[Position | None, Meta(description="Where to start; by default at the end of the log.")] = None


class PastParams(Params, kw_only=True):
    at: Instant | None = None
    node: Annotated[str | None, Meta(description="Only this node, with its pods.")] = None
    after: Annotated[str | None, Meta(description="Only nodes whose names come after this one.")] = None
    limit: Limit = 200
    pods_after: Annotated[str | None, Meta(description="Only pods after this NAMESPACE/NAME.")] = None


# With `all`, a page shows the whole of the lists that have no pages. JSON always does.
class OverviewPage(Params, kw_only=True):
    all: bool = False


class RolloutsPage(RolloutsParams, kw_only=True):
    all: bool = False


class DrainPage(DrainParams, kw_only=True):
    all: bool = False


class PastPage(PastParams, kw_only=True):
    all: bool = False


def narrowed(params: Params, kind: type[P]) -> P:
    """Takes from a page's parameters those that its route has."""
    return kind(**{name: getattr(params, name) for name in kind.__struct_fields__})


def parse(kind: type[P], given: Iterable[tuple[str, str]], now: Instant, *, lenient: bool = False) -> P:
    """Checks and converts a request's parameters. An empty value counts as absent, since forms send every field.

    `lenient` skips unknown ones, such as those that mail and chat programs add to a link.
    """
    fields = {each.encode_name: each for each in msgspec.structs.fields(kind)}
    values: dict[str, object] = {}
    last_lasts = 1
    for name, text in given:
        if name not in fields and lenient:
            continue
        if name not in fields:
            advice = " or ".join(get_close_matches(name[:80], fields))
            known = f"Did you mean {advice}?" if advice else f"It takes {', '.join(fields)}."
            raise BadParameter(name, f"this route has no such parameter. {known}")
        if fields[name].name in values:
            raise BadParameter(name, "it is given twice.")
        if len(text) > MAX_VALUE_CHARS or not text.isprintable():
            raise BadParameter(name, f"it must be printable text of at most {MAX_VALUE_CHARS} characters.")
        if text := text.strip():
            text = _BARE_PLUS.sub(r"\1+\2", text) if name in TIMES else text
            values[fields[name].name] = _value(kind, fields[name], text, now)
            last_lasts = span_of_moment(text) if name == "to" else last_lasts
    for name, each in fields.items():
        if each.required and each.name not in values:
            raise BadParameter(name, "it is required.")
    params = kind(**values)  # type: ignore[arg-type]
    if isinstance(params, Span) and params.until is not None:
        if not isinstance(params, ReportParams):
            params.until += last_lasts - 1
        elif params.since == params.until:  # a report's period leaves out its end, and would be empty
            params.until += last_lasts
        if (params.since or 0) > params.until:
            raise BadParameter("from", "it is later than 'to'.")
    return params


def _value(kind: type[Params], each: msgspec.structs.FieldInfo, text: str, now: Instant) -> object:
    try:
        if each.encode_name in TIMES:
            return parse_moment(text, now)
        if choices := _CHOICES.get(each.name):
            if chosen := next((choice for choice in choices if choice.lower() == text.lower()), None):
                return chosen
            raise BadInput(f"{text[:80]!r} is not a {each.name}. Write one of {', '.join(choices)}.")
        if each.name == "subject" and kind in (ExplainParams, SearchParams):
            parse_subject(text)
        return msgspec.convert(text.lower() if each.name in _LOWER_CASE else text, each.type, strict=False)
    except BadInput as error:
        raise BadParameter(each.encode_name, str(error)) from None
    except msgspec.ValidationError as error:
        raise BadParameter(each.encode_name, f"{text[:80]!r} will not do. {error}.") from None
    except ValueError as error:
        raise BadParameter(each.encode_name, f"{error}.") from None


def link(path: str, /, **values: object) -> str:
    """Builds a URL in which every time is absolute, so that it means the same tomorrow."""
    spelled = {
        name: format_instant(value) if name in TIMES and isinstance(value, int) else value
        for name, value in values.items()
        if value is not None and value != ""
    }
    return f"{path}?{urlencode(spelled, safe=':/')}" if spelled else path


def relink(path: str, params: Params, /, **changes: object) -> str:
    fields = (each for each in msgspec.structs.fields(params) if each.name != "id")  # that is in the path
    kept = {each.encode_name: value for each in fields if (value := getattr(params, each.name)) != each.default}
    return link(path, **kept | changes)
