"""Whether a text file's quoted fields hold line breaks.

Spark must be told. Read by line, such a record falls apart; read by record, a file cannot be split, and a quote that
never closes swallows the rows after it.
"""

import csv
import io
import logging
from collections.abc import Iterable

from upath import UPath

from recall_spark.errors import InputError

log = logging.getLogger(__name__)


def text_holds_line_breaks(section: str, path: UPath, text: str, separator: str, is_whole: bool) -> bool:
    if '"' not in text or not any(line.count('"') % 2 for line in text.splitlines()):
        return False
    return holds_line_breaks(section, path, io.StringIO(text, newline=""), separator, is_whole)


def holds_line_breaks(section: str, path: UPath, lines: Iterable[str], separator: str, is_whole: bool) -> bool:
    # Python's reader takes separators of one character.
    reader = csv.reader(
        (line.replace(separator, "\x1f") for line in lines), delimiter="\x1f", skipinitialspace=True, strict=True
    )
    found, unclosed = False, None
    while True:
        start = reader.line_num + 1
        try:
            next(reader)
            found |= reader.line_num > start
        except StopIteration:
            break
        except csv.Error as error:
            is_left_open = is_whole if "end of data" in str(error) else reader.line_num > start
            unclosed = unclosed or (start if is_left_open else None)
    if unclosed:
        problem = f"line {unclosed:,} of {path} opens a quote that does not close"
        if found:
            raise InputError(f"{problem}: correct it, or set {section}.multiline = false to read each line as a row")
        log.warning("%s, so the rest of that line is one field", problem)
    return found
