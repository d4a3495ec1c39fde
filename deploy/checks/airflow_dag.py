"""Runs the DAG under Airflow 3, in a throwaway home: AIRFLOW-PYTHON deploy/checks/airflow_dag.py [DATE]

Without a date, a stand-in for the job checks dates and retries. With one, the real job runs for that date, and
the DAG's variables come from AIRFLOW_VAR_RECALL_SPARK_HOME and its like.
"""

import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

DAGS = Path(__file__).resolve().parents[1] / "airflow"


def load_dag(home: Path):
    os.environ.update(
        AIRFLOW_HOME=str(home),
        AIRFLOW__CORE__DAGS_FOLDER=str(DAGS),
        AIRFLOW__DATABASE__SQL_ALCHEMY_CONN=f"sqlite:///{home}/airflow.db",
        AIRFLOW__CORE__LOAD_EXAMPLES="false",
        AIRFLOW__USAGE_DATA_COLLECTION__ENABLED="false",
        SCARF_ANALYTICS="false",
    )
    subprocess.run([sys.executable, "-m", "airflow", "db", "migrate"], check=True, stdout=subprocess.DEVNULL)
    sys.path.insert(0, str(DAGS))
    from recall_spark_nightly import dag

    dag.get_task("nightly").retry_delay = timedelta(0)
    return dag


def check_schedule(dag) -> None:
    import pendulum
    from airflow.serialization.encoders import coerce_to_core_timetable
    from airflow.timetables.base import TimeRestriction

    midnight = pendulum.datetime(2024, 3, 1)
    run = coerce_to_core_timetable(dag.timetable).next_dagrun_info(
        last_automated_data_interval=None, restriction=TimeRestriction(midnight, None, catchup=True)
    )
    assert run.logical_date == run.run_after == midnight.add(hours=2), run


def check_attempts(dag, home: Path) -> None:
    script, calls = home / "deploy/submit/standalone.sh", home / "calls"
    script.parent.mkdir(parents=True)
    os.environ.update(
        AIRFLOW_VAR_RECALL_SPARK_HOME=str(home),
        AIRFLOW_VAR_RECALL_SPARK_CONFIG="my shop.toml",
        AIRFLOW_VAR_RECALL_SPARK_MASTER="MASTER",
    )
    for code, attempts, is_dated in ((0, 1, True), (1, 3, True), (2, 1, True), (3, 1, True), (0, 1, False)):
        script.write_text(f'#!/bin/sh\necho "$SPARK_MASTER|$1|$2|$3" >>calls\nexit {code}\n')
        script.chmod(0o755)
        calls.write_text("")
        moment = datetime(2024, 3, 1 + code, 2, tzinfo=UTC)
        run = dag.test(logical_date=moment) if is_dated else dag.test(logical_date=None, run_after=moment)
        assert run.state == ("failed" if code else "success"), (code, run.state)
        assert calls.read_text() == f"MASTER|my shop.toml|--as-of|{moment.date()}\n" * attempts, calls.read_text()


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        dag = load_dag(Path(folder))
        if sys.argv[1:]:
            assert dag.test(logical_date=datetime.fromisoformat(f"{sys.argv[1]}T02:00Z")).state == "success"
        else:
            check_schedule(dag)
            check_attempts(dag, Path(folder))
    print("The DAG passed.")
