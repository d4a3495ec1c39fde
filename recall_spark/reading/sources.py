"""A configured source as a DataFrame."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from urllib.parse import unquote

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from upath import UPath

from recall_spark.cluster.tasks import literal_uri, spark_uri
from recall_spark.config.sources import Source
from recall_spark.errors import InputError
from recall_spark.reading.files import Files, check_quotes
from recall_spark.reading.headers import TextLayout, match_column, require_columns
from recall_spark.tables.manifests import IdType

JAVA_ENCODINGS = {
    "utf-8-sig": "utf-8",
    "utf-16-le": "utf-16le",
    "utf-16-be": "utf-16be",
    "mac-roman": "macroman",
    "cp932": "ms932",
    "cp949": "ms949",
}
CORRUPT_JSON = "_corrupt_record"
# A spreadsheet's totals, a database client's count of rows or its rule under the header, and a code fence.
DECORATION = r"(?i)^((grand |sub)?totals?:?(\x1f|$)|\(?\d+ rows?( affected| selected)?[).]?$|---[-+\x1f]*$|```$)"


@dataclass(frozen=True)
class Rows:
    """Part of a source with one header. Columns are found by the user's names for them."""

    frame: DataFrame
    names: list[str]
    width: int = 0
    """The fields in a line of a text file, and 0 for other sources."""
    null_values: tuple[str, ...] = ()
    from_files: bool = True

    @property
    def is_too_long(self) -> Column:
        """A separator too many moves every later field into the wrong column."""
        return F.coalesce(F.trim(f"_c{self.width}") != "", F.lit(False)) if self.width else F.lit(False)

    def where(self, condition: Column) -> "Rows":
        return replace(self, frame=self.frame.where(condition))

    def without_decoration(self) -> "Rows":
        """Without a text file's empty rows, repeated headers and footers. This reads every column."""
        if not self.width:
            return self
        cells = [F.nullif(F.btrim(f"_c{at}", F.lit(" \t\xa0\ufeff")), F.lit("")) for at in range(self.width + 1)]
        header = "\x1f".join(name.strip() for name in self.names[: self.width] if name.strip())
        line = F.concat_ws("\x1f", *cells)
        return self.where((line != "") & (F.lower(line) != header.lower()) & ~line.rlike(DECORATION))

    def text(self, name: str) -> Column:
        """A column as text, and null where it is blank or a database's mark for null."""
        text = self.column(name).cast("string")
        return F.when(~F.trim(text).isin("", *self.null_values), text)

    def column(self, name: str) -> Column:
        return F.col("`" + self._field(name).name.replace("`", "``") + "`")

    def type(self, name: str) -> T.DataType:
        return self._field(name).dataType

    def one_row_for_each(self, name: str, separator: str | None) -> "Rows":
        """Where a column holds lists, or text with a separator, one row for each of their values."""
        column = self.column(name)
        if not isinstance(self.type(name), T.ArrayType):
            if separator is None:
                return self
            column = F.split(column.cast("string"), f"\\Q{separator}\\E")
        return replace(self, frame=self.frame.withColumn(self._field(name).name, F.explode(column)))

    def id_type(self, name: str) -> IdType:
        kind = self.type(name)
        kind = kind.elementType if isinstance(kind, T.ArrayType) else kind
        if isinstance(kind, T.IntegralType | T.FloatType | T.DoubleType):
            return "int" if isinstance(kind, T.IntegerType) else "bigint"
        return "string"

    def id(self, name: str) -> Column:
        """Ids as text, exactly as given, and null where there is none."""
        column, kind = self.column(name), self.type(name)
        if isinstance(kind, T.FloatType | T.DoubleType):
            # pandas stores whole numbers with gaps as floats. Large ones have lost digits, so they are no ids.
            is_exact = F.abs(column) < 2 ** (53 if isinstance(kind, T.DoubleType) else 24)
            return F.when(is_exact & (column % 1 == 0), column.try_cast("bigint")).cast("string")
        if isinstance(kind, T.BinaryType | T.ArrayType | T.MapType | T.StructType):
            raise InputError(f"column {name!r} holds {kind.simpleString()}, and ids must be text or integers")
        return column.cast("string") if isinstance(kind, T.IntegralType) else self.text(name)

    def _field(self, name: str) -> T.StructField:
        position = match_column(name, self.names)
        assert position is not None
        return self.frame.schema[position]


def read_source(
    spark: SparkSession, section: str, source: Source, origin: Files | DataFrame | None, needed: Sequence[str]
) -> list[Rows]:
    """Without an origin, the source is a Spark table."""
    try:
        if isinstance(origin, DataFrame):
            parts = [_named(origin, from_files=False)]
        elif origin is None:
            frame = spark.table(str(source.table))
            is_view = spark.catalog.getTable(str(source.table)).tableType in ("VIEW", "TEMPORARY")
            parts = [_named(frame, from_files=not is_view)]
        elif origin.format == "text":
            parts = [_read_text(spark, source, origin, layout, needed) for layout in origin.layouts]
        elif origin.format == "parquet":
            parts = [_named(_reader(spark, origin).parquet(*_uris(origin.paths)))]
        else:
            reader = _reader(spark, origin).options(primitivesAsString=True, multiLine=origin.format == "json-array")
            parts = [_named(reader.json(_uris(origin.paths)))]
    except AnalysisException as error:
        reason = str(error).splitlines()[0]
        if "PATH_NOT_FOUND" in reason and not reason.isascii():
            reason += ". Java needs a UTF-8 locale for such a path: set LC_ALL=C.UTF-8"
        raise InputError(f"cannot read {describe(section, source)}: {reason}") from error
    for part in parts:
        if part.names == [CORRUPT_JSON]:
            raise InputError(f"{source.path} is neither JSON Lines, with one object a line, nor one array of objects")
        require_columns(describe(section, source), needed, part.names, f". Name the right one under [{section}]")
    return parts


def describe(section: str, source: Source) -> str:
    return source.path or source.table or f"the DataFrame of {section}"


def find_line_breaks(spark: SparkSession, section: str, source: Source, files: Files) -> Files:
    """Look through the rest of large files for quoted line breaks. Spark picks out the files worth reading for it."""
    separators = "|".join(f"\\Q{layout.separator}\\E" for layout in files.layouts)
    line = F.col("value")
    is_odd = (F.octet_length(line) - F.octet_length(F.replace(line, F.lit('"')))) % 2 == 1
    is_left_open = line.contains('"') & is_odd & line.rlike(f'(^|{separators}) *"([^"]++|"")*+$')
    lines = spark.read.option("recursiveFileLookup", True).text(_uris(files.unchecked))
    found = lines.where(is_left_open).select(F.input_file_name()).distinct().collect()
    names = {unquote(uri.rpartition("/")[2]) for (uri,) in found}
    return check_quotes(section, source, files, {path for path in files.unchecked if path.name in names})


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def is_rounded(text: Column) -> Column:
    """What a spreadsheet leaves of a long number, as in 1.23457E+18."""
    return text.contains("E+") & text.rlike(r"^\d[.,]\d{1,5}E\+(09|[1-9]\d)$")


def _named(frame: DataFrame, from_files: bool = True) -> Rows:
    return Rows(frame, frame.columns, from_files=from_files)


def _reader(spark: SparkSession, files: Files) -> DataFrameReader:
    return spark.read.option("basePath", spark_uri(files.root))


def _uris(paths: list[UPath]) -> list[str]:
    return [literal_uri(path) for path in paths]


def _read_text(spark: SparkSession, source: Source, files: Files, layout: TextLayout, needed: Sequence[str]) -> Rows:
    # Everything is read as text, since inference would turn 007 into 7. One spare column shows a row that is too long.
    # The other is never read: Spark counts no row's fields while it has a column to leave out.
    width, paths = len(layout.columns), files.layouts[layout]
    encoding = codecs.lookup(source.encoding).name
    frame = _reader(spark, files).csv(
        _uris(paths),
        schema=", ".join(f"_c{position} string" for position in range(width + 2)),
        sep=layout.separator,
        header=layout.has_header,
        encoding=JAVA_ENCODINGS.get(encoding, encoding),
        escape='"',
        multiLine=layout.multiline,
        # Left to itself, the reader of records takes the first line's end for all, and joins rows with another.
        lineSep=layout.line_end if layout.multiline else None,
        ignoreLeadingWhiteSpace=layout.is_padded,
        ignoreTrailingWhiteSpace=layout.is_padded,
    )
    partitions = frame.columns[width + 2 :]
    frame = frame.select(*frame.columns[:width], *(frame[f"`{name}`"] for name in partitions), f"_c{width}")
    if layout.multiline:
        frame = frame.withColumns({f"_c{at}": F.regexp_replace(f"_c{at}", r"\r\z", "") for at in (0, width - 1, width)})
    if titles := [line for path in paths for line in files.titles.get(path, [])]:
        # Spark cannot skip lines, so those above the data are known by what they say.
        places = [at for name in needed if (at := match_column(name, layout.columns)) is not None]
        said = {"\x1f".join(line[at].strip(" ") if at < len(line) else "" for at in places) for line in titles}
        cells = (F.coalesce(F.trim(f"_c{at}"), F.lit("")) for at in places)
        frame = frame.where(~F.concat_ws("\x1f", *cells).isin(sorted(said)))
    return Rows(frame, [*layout.columns, *partitions], width, tuple(source.null_values))
