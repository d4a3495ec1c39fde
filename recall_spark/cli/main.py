"""Parses the command line and turns failures into messages. Heavy imports wait until a command needs them."""

import argparse
import json
import logging
import signal
import sys
import traceback
from collections.abc import Sequence
from datetime import UTC, datetime

import recall_spark
from recall_spark.cli import commands, serving
from recall_spark.cli.streams import log_stream
from recall_spark.errors import ConfigError, InputError, RecallError, redact

FAILED, BAD_INPUT = 1, 2
STAGE_COMMANDS = {
    "run": "prepare, train, evaluate, recommend and publish",
    "prepare": "write the vocabularies, counts, distributions and training table",
    "train": "prepare if need be, then train",
    "evaluate": "train if need be, then index the items and score the test events",
    "warm": "add the input's new items to the published model, without training",
}


def main(arguments: Sequence[str] | None = None, **default_settings: object) -> int:
    options = build_parser().parse_args(arguments, argparse.Namespace(default_settings=default_settings))
    # A scheduler stops a job with SIGTERM. As an exception, it releases the lock and stops Spark.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    with log_stream(keep_stdout_clean=options.json):
        try:
            reply = options.handle(options)
        except KeyboardInterrupt:
            return 128 + signal.SIGINT
        except Exception as error:
            message = str(error) if isinstance(error, RecallError) else redact(traceback.format_exc())
            logging.getLogger("recall_spark").error(message)
            code = BAD_INPUT if isinstance(error, ConfigError | InputError) else FAILED
            reply = commands.Reply({"error": message}, "", code)
    if output := json.dumps(reply.data) if options.json else reply.text:
        print(output)
    return reply.exit_code


def submit(command: str) -> int:
    """The entry point of a spark-submit job, whose date is today unless it is given one."""
    return main([command, *sys.argv[1:]], as_of=datetime.now(UTC).date())


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="recall-spark", description="From a click log to recommendations.")
    parser.add_argument("--version", action="version", version=recall_spark.__version__)
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add(name: str, summary: str, handle: object, configured: bool = True) -> argparse.ArgumentParser:
        command = subparsers.add_parser(name, help=summary, description=summary)
        command.set_defaults(handle=handle)
        command.add_argument(
            "--json", action="store_true", help="print one JSON object, and all else to standard error"
        )
        if configured:
            command.add_argument("config", help="a TOML file")
            command.add_argument("--as-of", metavar="DATE", help="use the events before this date's 00:00 UTC")
        command.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
        return command

    init = subparsers.add_parser("init", help="write a commented configuration for a log")
    init.set_defaults(handle=commands.init)
    init.add_argument("file", help="a click log")
    init.add_argument("--into", metavar="FILE", help="default: the log's name with .toml, in this folder")
    init.add_argument("--json", action="store_true", help="print one JSON object")
    for name, summary in STAGE_COMMANDS.items():
        add(name, summary, commands.run_stages)
    serving.add_commands(add)
    compare = add("compare", "find the best negative sampler and loss for this log", commands.compare)
    compare.add_argument(
        "--methods", nargs="+", default=[], metavar="METHOD", help="default: all that have their input"
    )
    compare.add_argument("--losses", nargs="+", default=[], metavar="LOSS", help="default: each method's own")
    compare.add_argument("--seeds", type=int, default=3)
    add("doctor", "check Java, the cluster, storage and MLflow", commands.doctor)
    rollback = add("rollback", "make the previous champion the champion again", commands.rollback)
    rollback.add_argument("--to", type=int, metavar="VERSION", help="this version instead")
    demo = add("demo", "run the whole job on a generated click log", commands.demo, configured=False)
    demo.add_argument("folder", nargs="?", default="runs/demo", help="where the log and the results go")
    download = add("download", "fetch a MovieLens data set from GroupLens", commands.download, configured=False)
    download.add_argument("name", help="ml-100k, ml-1m, ml-latest-small, ml-20m, ml-25m or ml-32m")
    download.add_argument("--into", default="data", metavar="FOLDER")
    download.add_argument("--mirror", metavar="URL", help="a folder of the same zip files")
    return parser
