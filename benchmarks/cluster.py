"""A standalone Spark cluster and an MLflow server on loopback, for replays."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
import uuid
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.measure import BIN, ROOT, sets


class Cluster:
    def __init__(self, folder):
        self.folder = Path(folder)
        self.environment = os.environ | {
            "PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
            "PATH": f"{BIN}:{os.environ['PATH']}",
        }
        self.captured = {"env": self.environment, "cwd": folder, "capture_output": True, "text": True, "timeout": 600}
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        # The server asks for none. It is there to show that it reaches no log or record.
        self.password = uuid.uuid4().hex
        self.tracking_uri = f"http://nightly:{self.password}@127.0.0.1:{self.port}"

    def __enter__(self):
        self.start_mlflow()
        try:
            self.master = self._standalone("start")
        except BaseException:
            self.stop_mlflow()
            raise
        return self

    def __exit__(self, *_):
        self.stop_mlflow()
        self._standalone("stop")

    def start_mlflow(self):
        stores = [
            "--backend-store-uri",
            f"sqlite:///{self.folder}/mlflow.db",
            "--artifacts-destination",
            self.folder / "artifacts",
        ]
        command = [BIN / "mlflow", "server", "--host", "127.0.0.1", "--port", str(self.port), "--workers", "1", *stores]
        with (self.folder / "mlflow.log").open("ab") as log:
            environment = self.environment | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
            self._mlflow = psutil.Popen(
                list(map(str, command)), env=environment, cwd=self.folder, stdout=log, stderr=log
            )
        for _ in range(240):
            with suppress(OSError), urllib.request.urlopen(f"http://127.0.0.1:{self.port}/health", timeout=5):
                return
            time.sleep(0.5)
        self.stop_mlflow()
        raise TimeoutError(f"MLflow did not start: see {self.folder}/mlflow.log")

    def stop_mlflow(self):
        kill(self._mlflow)

    def submit(self, config, date, *settings, local=False):
        """The command for one night. The configuration travels by --files."""
        spark = [
            "--master",
            "local[*]" if local else self.master,
            "--files",
            config,
            "--conf",
            "spark.ui.enabled=false",
        ]
        spark += ["--conf", "spark.driver.host=127.0.0.1", "--conf", f"spark.pyspark.python={sys.executable}"]
        # A short job ends before the optimising compiler has paid for its core.
        for role in ("driver", "executor"):
            spark += ["--conf", f"spark.{role}.extraJavaOptions=-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"]
        job = [
            Path(config).name,
            "--as-of",
            date,
            "--json",
            *sets(f"mlflow.tracking_uri={self.tracking_uri}", *settings),
        ]
        return list(map(str, [BIN / "spark-submit", *spark, ROOT / "jobs/nightly.py", *job]))

    def processes(self):
        """The executors and their Python workers."""
        workers = [psutil.Process(int(file.read_text())) for file in self.folder.glob("spark/worker-*.pid")]
        return [each for worker in workers for each in worker.children(recursive=True)]

    @property
    def client(self):
        from mlflow import MlflowClient

        return MlflowClient(self.tracking_uri)

    def champion(self, model):
        return int(self.client.get_model_version_by_alias(model, "champion").version)

    def _standalone(self, action):
        command = [ROOT / "deploy/standalone.sh", action, self.folder / "spark"]
        return subprocess.check_output(command, env=self.environment, text=True).strip()


def kill(process):
    """SIGKILL a process and all below it."""
    with suppress(psutil.NoSuchProcess):
        doomed = [process, *process.children(recursive=True)]
        for each in doomed:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        psutil.wait_procs(doomed, timeout=2)
