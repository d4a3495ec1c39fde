#!/usr/bin/env bash
# HADOOP_CONF_DIR=/etc/hadoop/conf deploy/submit/yarn.sh CONFIG [--as-of DATE] [--set KEY=VALUE] [--json]
# shellcheck source=deploy/submit/common.sh
source "$(dirname "$0")/common.sh"
[ -n "${YARN_CONF_DIR:-}" ] || require HADOOP_CONF_DIR /etc/hadoop/conf
require_archive

# Only client mode hands the job's exit code and output back.
case ${DEPLOY_MODE:-client} in
client) driver=(--deploy-mode client --conf spark.pyspark.driver.python="$python") ;;
cluster)
  # Retries are the scheduler's, and the driver's Python lives outside its heap.
  driver=(--deploy-mode cluster --files "$config" --conf spark.yarn.maxAppAttempts=1 --conf spark.driver.memoryOverhead=4g)
  config=$(basename "$config")
  ;;
*) refuse "DEPLOY_MODE is client or cluster" ;;
esac

# A rank runs in the executor's Python worker, which counts as overhead.
submit \
  --master yarn "${driver[@]}" \
  --archives "$archive#environment" \
  --conf spark.pyspark.python=./environment/bin/python \
  --conf spark.driver.memory=2g \
  --conf spark.executor.instances=4 \
  --conf spark.executor.cores=4 \
  --conf spark.task.cpus=2 \
  --conf spark.executor.memory=4g \
  --conf spark.executor.memoryOverhead=6g \
  -- "$project/$job" "$config" "$@"
