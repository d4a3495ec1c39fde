#!/usr/bin/env bash
# SPARK_MASTER=spark://HOST:7077 deploy/submit/standalone.sh CONFIG [--as-of DATE] [--set KEY=VALUE] [--json]
# A standalone cluster runs Python in client mode only, so the driver runs here and reads CONFIG here.
# shellcheck source=deploy/submit/common.sh
source "$(dirname "$0")/common.sh"
require SPARK_MASTER spark://HOST:7077
require_archive

# A cluster on loopback needs no driver that listens to the network.
[[ $SPARK_MASTER != spark://127.0.0.1:* ]] || export SPARK_LOCAL_IP=127.0.0.1

submit \
  --master "$SPARK_MASTER" \
  --archives "$archive#environment" \
  --conf spark.pyspark.driver.python="$python" \
  --conf spark.pyspark.python=./environment/bin/python \
  --conf spark.executor.memory=2g \
  -- "$project/$job" "$config" "$@"
