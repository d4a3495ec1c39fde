"""Where messages go."""

import io
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

from recall_spark.errors import redact


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + redact(super().format(record))


class _JvmStandardError(io.StringIO):
    """spark-submit pours Python's standard error into standard output, and leaves the JVM's own alone."""

    def __init__(self) -> None:
        from pyspark import SparkContext

        super().__init__()
        SparkContext._ensure_initialized()
        jvm: Any = SparkContext._jvm
        self._stream = jvm.System.err

    def write(self, text: str) -> int:
        self._stream.print(text)
        return len(text)


@contextmanager
def log_stream(keep_stdout_clean: bool) -> Iterator[None]:
    with ExitStack() as stack:
        if keep_stdout_clean and "PYSPARK_GATEWAY_PORT" in os.environ:
            stack.enter_context(redirect_stderr(_JvmStandardError()))
        stack.enter_context(redirect_stdout(sys.stderr))
        handler = logging.StreamHandler(sys.stderr)
        handler.setFormatter(_Formatter())
        # On the root, so that libraries' messages are redacted too.
        logging.root.addHandler(handler)
        stack.callback(logging.root.removeHandler, handler)
        logging.getLogger("recall_spark").setLevel(logging.INFO)
        logging.getLogger("urllib3").setLevel(logging.ERROR)
        yield
