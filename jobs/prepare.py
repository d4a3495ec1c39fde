"""spark-submit jobs/prepare.py CONFIG [--as-of DATE] [--set KEY=VALUE] [--json]"""

from recall_spark.cli.main import submit

if __name__ == "__main__":
    raise SystemExit(submit("prepare"))
