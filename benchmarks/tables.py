"""Prepared tables for experiments that train in their own process."""

from recall_spark import pipeline
from recall_spark.storage import locate
from recall_spark.tables.layout import DatasetFolder, WindowsFolder


def prepare_tables(settings):
    return folders(pipeline.prepare(settings).tables)


def folders(tables):
    return DatasetFolder(locate(tables["users"]).parent), WindowsFolder(locate(tables["windows"]).parent)
