"""Starts the ranks as Spark barrier tasks, and brings their progress and failures back to the driver."""

import json
import logging
import os
import re
import socket
import socketserver
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Any

from pyspark.ml.torch import distributor
from pyspark.ml.torch.log_communication import LogStreamingServer  # type: ignore[attr-defined]
from pyspark.sql import SparkSession

from recall_spark.cluster.session import is_local, local_cores
from recall_spark.config.settings import Train
from recall_spark.errors import TrainingError

Message = dict[str, Any]
CONNECT_TIMEOUT_SECONDS = 30
# Only the products round, and only on hardware that has the format: autocast's copies cost more than they saved.
# On a CPU with AVX-512, "medium" also swaps MKL for oneDNN, which multiplies twice as fast on AMD's.
PRECISIONS = {"fp32": "highest", "tf32": "high", "bf16": "medium"}
LOST_PEER = re.compile(r"gloo.*Connection (closed|reset) by peer")

# TorchDistributor offers no way to pass a log server in. Other users of it in this process keep its own.
_launching = threading.local()
vars(distributor)["LogStreamingServer"] = lambda: getattr(_launching, "inbox", None) or LogStreamingServer()


def run_on_ranks(
    spark: SparkSession,
    work: Callable[..., Any],
    train: Train,
    listen: Callable[[Message], None],
    jobs_at_once: int = 1,
) -> Any:
    """Call `work(ranks, report)` on every rank, and return rank 0's result. `listen` hears its reports."""
    workers = train.workers
    use_gpu = float(str(spark.conf.get("spark.task.resource.gpu.amount", "0"))) > 0
    threads = (
        local_cores() // (workers * jobs_at_once)
        if is_local(spark)
        else int(str(spark.conf.get("spark.task.cpus", "1")))
    )

    def task(inputs: dict[str, Any], *_: Any) -> Any:
        inbox = inputs["log_streaming_client"]
        return _run_rank(work, (inbox.address, inbox.port), use_gpu, max(threads, 1), train)

    # Given rows, the tasks read them, and Spark keeps their Python workers, PyTorch loaded, for the next stage.
    tasks = None if use_gpu else spark.range(workers, numPartitions=workers)
    inbox = _Inbox(listen)
    launcher = distributor.TorchDistributor(workers, local_mode=False, use_gpu=use_gpu)
    launcher.logger.setLevel(logging.WARNING)
    _launching.inbox = inbox
    try:
        # `run` would put each rank behind two more Python processes, which cost seconds and lose its traceback.
        return launcher._run_distributed_training(task, work, None, tasks)
    except Exception as error:
        # The ranks that merely lost their connection to the failed one are not the cause.
        if causes := [failure for failure in inbox.failures if not LOST_PEER.search(failure["traceback"])]:
            raise TrainingError("rank {rank} failed:\n{traceback}".format(**causes[0])) from None
        raise TrainingError(f"a rank or its executor died: {_cause(error)}") from error
    finally:
        del _launching.inbox


def _run_rank(work: Callable[..., Any], driver: tuple[str, int], use_gpu: bool, threads: int, train: Train) -> Any:
    rank = int(os.environ["RANK"])
    with socket.create_connection(driver, CONNECT_TIMEOUT_SECONDS) as connection, ExitStack() as stack:

        def send(message: Message) -> None:
            connection.sendall(json.dumps(message).encode() + b"\n")

        try:
            import torch

            from recall_spark.training.ranks import join_ranks

            # Spark reuses this process for later tasks.
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision(PRECISIONS[train.precision])
            ranks = stack.enter_context(join_ranks(use_gpu, train.timeout_seconds))
            return work(ranks, send if rank == 0 else lambda _: None)
        except Exception:
            send({"rank": rank, "traceback": traceback.format_exc()})
            raise


class _Inbox:
    """Takes the place of TorchDistributor's log server, which listens on every interface and only prints."""

    def __init__(self, listen: Callable[[Message], None]) -> None:
        self.failures: list[Message] = []
        self._listen = listen

    def start(self, spark_host_address: str) -> None:
        failures, listen = self.failures, self._listen

        class Handler(socketserver.StreamRequestHandler):
            def handle(self) -> None:
                with suppress(ConnectionError):
                    for message in map(json.loads, self.rfile):
                        (failures.append if "traceback" in message else listen)(message)

        bind_address = SparkSession.active().conf.get("spark.driver.bindAddress", spark_host_address)
        self._server = socketserver.ThreadingTCPServer((str(bind_address), 0), Handler)
        self._server.daemon_threads = True
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, args=(0.1,), daemon=True).start()

    def shutdown(self) -> None:
        self._server.shutdown()
        self._server.server_close()


def _cause(error: Exception) -> str:
    """Spark's reason, without the Java stack around it."""
    reason = str(error).rpartition("Most recent failure reason:")[2]
    return " ".join([line for line in reason.splitlines() if line.strip() and not line[0].isspace()][:3])[:600]
