"""Log lines, for a terminal or for the journal."""

import logging
import os
import sys

PRIORITIES = {logging.DEBUG: 7, logging.INFO: 6, logging.WARNING: 4, logging.ERROR: 3, logging.CRITICAL: 2}


class _JournalFormatter(logging.Formatter):
    """The journal takes each line's priority from a prefix, and adds the time itself."""

    def format(self, record: logging.LogRecord) -> str:
        return "\n".join(f"<{PRIORITIES[record.levelno]}>{line}" for line in super().format(record).splitlines())


def start_logging() -> None:
    handler = logging.StreamHandler()
    if stream := os.environ.get("JOURNAL_STREAM"):  # a program that a service starts inherits this, with another stderr
        stderr = os.fstat(sys.stderr.fileno())
        if stream == f"{stderr.st_dev}:{stderr.st_ino}":
            handler.setFormatter(_JournalFormatter())
    logging.basicConfig(format="%(levelname)s %(message)s", handlers=[handler])
    logging.getLogger("stemline").setLevel(logging.INFO)
