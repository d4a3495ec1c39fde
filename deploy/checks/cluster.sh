#!/usr/bin/env bash
# Runs the standalone example, the cron line and, given Airflow's interpreter, the DAG, from a packed environment alone:
#   deploy/checks/cluster.sh ARCHIVE.tar.gz [ABSOLUTE-PATH-OF-AIRFLOW-PYTHON]
set -euo pipefail

project=$(cd "$(dirname "$0")/../.." && pwd)
archive=$(realpath "${1:?name the archive from deploy/pack-environment.sh}")
home=$(mktemp -d)
trap '"$project/deploy/standalone.sh" stop "$home/cluster"; rm -rf "$home"' EXIT
unset PYTHON PYTHONPATH ARCHIVE SPARK_HOME

# The layout that the examples expect, without the project's source or its own environment.
mkdir "$home"/{.venv,conf,dist}
cp -R "$project"/{deploy,jobs} "$home"
ln -s "$archive" "$home/dist/environment.tar.gz"
tar -xzf "$archive" -C "$home/.venv"
cd "$home"

if [ "$(uname -m)" = x86_64 ]; then
  objdump -d --no-show-raw-insn .venv/lib/python*/site-packages/annoy/annoylib*.so >annoy.txt
  # Every AVX mnemonic starts with a v.
  awk '$1 ~ /^[0-9a-f]+:$/ { all++; avx += $2 ~ /^v/ } END { print "Annoy:", avx, "AVX instructions in", all; exit avx || !all }' annoy.txt
fi

.venv/bin/python - <<'PYTHON'
from pathlib import Path

from recall_spark.datasets.generated import Shop, write_demo

demo = write_demo(Path("runs/shop"), Shop(users=300, items=200)).read_text()
# Cron runs for today, long after the generated events. The gate has little to go on in so few.
extra = "[train]\nepochs = 1\nworkers = 2\n[checks]\nmax_age_days = inf\n[gate]\nenabled = false\n"
Path("conf/shop.toml").write_text(demo + extra)
PYTHON

SPARK_MASTER=$(PYTHON=.venv/bin/python deploy/standalone.sh start cluster)
export SPARK_MASTER

deploy/submit/standalone.sh conf/shop.toml --as-of 2024-02-28 --json >result.json
.venv/bin/python -c 'import json; assert json.load(open("result.json"))["promoted"]'
echo "The standalone example published a model."

if [ -n "${2:-}" ]; then
  AIRFLOW_VAR_RECALL_SPARK_HOME=$home AIRFLOW_VAR_RECALL_SPARK_CONFIG=conf/shop.toml \
    AIRFLOW_VAR_RECALL_SPARK_MASTER=$SPARK_MASTER "$2" deploy/checks/airflow_dag.py 2024-03-01
fi

# As cron would: sh, a bare environment, and \% unescaped.
command=$(sed -n 's/\\%/%/g; s/^0 2 \* \* \* //p' deploy/crontab)
mail=$(env -i HOME="$home" PATH=/usr/bin:/bin RECALL_SPARK_HOME="$home" SPARK_MASTER="$SPARK_MASTER" /bin/sh -c "$command")
tail -n 20 runs/nightly-*.log
[ -z "$mail" ]
echo "The cron line ran."
