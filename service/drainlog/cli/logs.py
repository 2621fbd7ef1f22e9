"""The service's own log: JSON lines on stderr, or readable ones on a terminal."""

import logging
import sys
from contextlib import suppress
from typing import NoReturn

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from drainlog.cli.output import notice
from drainlog.model.wording import printable


def configure_logs(level: int = logging.INFO) -> None:
    renderers: list[Processor] = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    if sys.stderr.isatty():
        renderers = [_harmless, structlog.dev.ConsoleRenderer(exception_formatter=structlog.dev.plain_traceback)]
    stamps: list[Processor] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso", utc=True)]
    structlog.configure(
        processors=[*stamps, _without_blanks, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler()  # for libraries' warnings
    handler.setFormatter(structlog.stdlib.ProcessorFormatter(processors=[*stamps, _without_blanks, *renderers]))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)


def warn_in_words() -> None:
    """For a command that runs the engine: only its warnings are shown, as sentences."""

    def tell(_: WrappedLogger, __: str, event: EventDict) -> NoReturn:
        details = (event.get(key) for key in ("event", "kind", "subject", "cause", "detail", "exc_info"))
        with suppress(OSError):  # the terminal has been closed, and the nodes are still to be given back
            notice(f"drainlog: {': '.join(map(str, filter(None, details)))}")
        raise structlog.DropEvent

    structlog.configure(processors=[tell], wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))


def _without_blanks(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {key: value for key, value in event.items() if value not in ("", {}) and not key.startswith("_")}


def _harmless(_: WrappedLogger, __: str, event: EventDict) -> EventDict:
    return {key: printable(value) if isinstance(value, str) else value for key, value in event.items()}
