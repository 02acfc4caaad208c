"""Structured logging: JSON Lines on stderr, for application and library events."""

import logging
import os
from datetime import UTC, datetime

import orjson
import structlog
from structlog.typing import EventDict


def _add_standard_fields(_logger: object, level: str, event: EventDict) -> EventDict:
    return {"time": datetime.now(UTC), "level": level, "event": None, **event, "pid": os.getpid()}


def _render_json(_logger: object, _level: str, event: EventDict) -> bytes:
    return orjson.dumps(event, default=repr, option=orjson.OPT_APPEND_NEWLINE | orjson.OPT_UTC_Z)


class _StderrLogger:
    """Uses one `write` per line, so that processes do not interleave. Ignores a full disk."""

    def _write_line(self, line: bytes) -> None:
        try:  # noqa: SIM105
            os.write(2, line)
        except OSError:
            pass

    debug = info = warning = error = critical = _write_line


class _StructlogHandler(logging.Handler):
    """Forwards records from the standard `logging` module to structlog."""

    def emit(self, record: logging.LogRecord) -> None:
        structlog.get_logger().log(
            record.levelno, record.getMessage(), logger=record.name, exc_info=record.exc_info
        )


def configure_logging(level: str) -> None:
    """Log application events from `level` up, and library events from WARNING up."""
    structlog.configure(
        processors=[
            structlog.contextvars.merge_contextvars,
            structlog.processors.format_exc_info,
            _add_standard_fields,
            _render_json,
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _StderrLogger(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(level=logging.WARNING, handlers=[_StructlogHandler()], force=True)
    logging.captureWarnings(True)
    # These log every broken connection, which would flood the log during an outage.
    logging.getLogger("psycopg").setLevel(logging.ERROR)
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
