"""An Airflow 3 DAG that submits the nightly job.

It reads the Airflow variables recall_spark_home (the project's folder on the worker), recall_spark_config and
recall_spark_master.
"""

import os
from datetime import UTC, datetime, timedelta

from airflow.providers.standard.hooks.subprocess import SubprocessHook
from airflow.sdk import DAG, BaseOperator, Context, CronTriggerTimetable, Variable
from airflow.sdk.exceptions import AirflowFailException

SUBMIT_SCRIPT = "deploy/submit/standalone.sh"
FINAL_EXIT_CODES = {2: "bad settings, bad input or a failed data check", 3: "the gate refused the model"}


class SubmitJob(BaseOperator):
    """Unlike SparkSubmitOperator, this retries only the failures that a rerun can cure."""

    hook: SubprocessHook | None = None

    def execute(self, context: Context) -> None:
        run, home = context["dag_run"], Variable.get("recall_spark_home")
        # Both stay the same across retries and clears. A manual run may have no logical date.
        as_of = (run.logical_date or run.run_after).astimezone(UTC).date()
        self.hook = SubprocessHook()
        code = self.hook.run_command(
            [os.path.join(home, SUBMIT_SCRIPT), Variable.get("recall_spark_config"), "--as-of", as_of.isoformat()],
            env=os.environ | {"SPARK_MASTER": Variable.get("recall_spark_master")},
            cwd=home,
        ).exit_code
        if code in FINAL_EXIT_CODES:
            raise AirflowFailException(f"exit code {code}: {FINAL_EXIT_CODES[code]}")
        if code:
            raise RuntimeError(f"exit code {code}: a retry resumes the run")

    def on_kill(self) -> None:
        if self.hook:
            self.hook.send_sigterm()


with DAG(
    "recall_spark_nightly",
    # Under this timetable the logical date is the moment of the run, so the job sees all of yesterday.
    # Under a data-interval timetable it would be a day earlier.
    schedule=CronTriggerTimetable("0 2 * * *", timezone="UTC"),
    start_date=datetime(2024, 1, 1, tzinfo=UTC),
    catchup=False,
    max_active_runs=1,
) as dag:
    SubmitJob(
        task_id="nightly",
        # A backfill has a limit on runs of its own, and this one holds across them.
        max_active_tis_per_dag=1,
        retries=2,
        retry_delay=timedelta(minutes=10),
        execution_timeout=timedelta(hours=6),
    )
