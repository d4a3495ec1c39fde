"""A configured source as a DataFrame."""

import codecs
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T
from upath import UPath

from recall_spark.cluster.tasks import literal_uri, spark_uri
from recall_spark.config.sources import Source
from recall_spark.errors import InputError
from recall_spark.prepare.files import Files, TextLayout, match_column, require_columns
from recall_spark.tables.manifests import IdType

UNDECODABLE = "\ufffd"


@dataclass(frozen=True)
class Rows:
    """Part of a source with one header. Columns are found by the user's names for them."""

    frame: DataFrame
    names: list[str]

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
        return Rows(self.frame.withColumn(self._field(name).name, F.explode(column)), self.names)

    def id_type(self, name: str) -> IdType:
        kind = self.type(name)
        kind = kind.elementType if isinstance(kind, T.ArrayType) else kind
        if isinstance(kind, T.IntegralType | T.FloatType | T.DoubleType):
            return "int" if isinstance(kind, T.IntegerType) else "bigint"
        return "string"

    def id(self, name: str) -> Column:
        """Ids as text, exactly as given, and null where they are blank or a database's mark for null."""
        column, kind = self.column(name), self.type(name)
        if isinstance(kind, T.FloatType | T.DoubleType):
            # pandas stores whole numbers with gaps as floats. Large ones have lost digits, so they are no ids.
            is_exact = F.abs(column) < 2 ** (53 if isinstance(kind, T.DoubleType) else 24)
            column = F.when(is_exact & (column % 1 == 0), column.try_cast("bigint"))
        elif isinstance(kind, T.BinaryType | T.ArrayType | T.MapType | T.StructType):
            raise InputError(f"column {name!r} holds {kind.simpleString()}, and ids must be text or integers")
        return F.when(~F.trim(column.cast("string")).isin("", "\\N"), column.cast("string"))

    def _field(self, name: str) -> T.StructField:
        position = match_column(name, self.names)
        assert position is not None
        return self.frame.schema[position]


def read_source(
    spark: SparkSession, source: Source, files: Files | None, needed: Sequence[str], multiline: bool = False
) -> list[Rows]:
    try:
        if files is None:
            parts = [_named(spark.table(str(source.table)))]
        elif files.format == "text":
            parts = [_read_text(spark, source, files, layout, multiline) for layout in files.layouts]
        elif files.format == "json":
            reader = _reader(spark, files).option("primitivesAsString", True)
            parts = [_named(reader.json(_uris(files.paths)))]
        else:
            parts = [_named(_reader(spark, files).parquet(*_uris(files.paths)))]
    except AnalysisException as error:
        raise InputError(f"cannot read {source.path or source.table}: {str(error).splitlines()[0]}") from error
    for part in parts:
        require_columns(str(source.path or source.table), needed, part.names)
    return parts


def union(frames: Sequence[DataFrame]) -> DataFrame:
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def _named(frame: DataFrame) -> Rows:
    return Rows(frame, frame.columns)


def _reader(spark: SparkSession, files: Files) -> DataFrameReader:
    return spark.read.option("basePath", spark_uri(files.root))


def _uris(paths: list[UPath]) -> list[str]:
    return [literal_uri(path) for path in paths]


def _read_text(spark: SparkSession, source: Source, files: Files, layout: TextLayout, multiline: bool) -> Rows:
    # Everything is read as text, since inference would turn 007 into 7.
    schema = ", ".join(f"_c{position} string" for position in range(len(layout.columns)))
    frame = _reader(spark, files).csv(
        _uris(files.layouts[layout]),
        schema=schema,
        sep=layout.separator,
        header=layout.has_header,
        encoding=codecs.lookup(source.encoding).name.removesuffix("-sig"),
        escape='"',
        multiLine=multiline,
    )
    return Rows(frame, [*layout.columns, *frame.columns[len(layout.columns) :]])
