#!/usr/bin/env bash
# SPARK_MASTER=k8s://https://HOST:6443 IMAGE=NAME deploy/submit/kubernetes.sh CONFIG [--as-of DATE] [--set KEY=VALUE]
# The driver's pod reads CONFIG, so it is a URI or a path in the image.
# shellcheck source=deploy/submit/common.sh
source "$(dirname "$0")/common.sh"
require SPARK_MASTER k8s://https://HOST:6443
require IMAGE REGISTRY/recall-spark:TAG

# Only the secret's name is passed. Its values never reach a command line or Spark's settings.
secrets=()
if [ -n "${S3_SECRET:-}" ]; then
  for role in driver executor; do
    for key in AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY; do
      secrets+=(--conf "spark.kubernetes.$role.secretKeyRef.$key=$S3_SECRET:$key")
    done
  done
fi

# A rank runs in the executor's Python worker, which counts as overhead.
submit \
  --master "$SPARK_MASTER" --deploy-mode cluster \
  --conf spark.kubernetes.container.image="$IMAGE" \
  --conf spark.kubernetes.namespace=recall-spark \
  --conf spark.kubernetes.authenticate.driver.serviceAccountName=spark \
  --conf spark.driver.memory=2g \
  --conf spark.driver.memoryOverhead=4g \
  --conf spark.executor.instances=4 \
  --conf spark.executor.cores=4 \
  --conf spark.task.cpus=2 \
  --conf spark.executor.memory=4g \
  --conf spark.executor.memoryOverhead=6g \
  ${secrets[@]+"${secrets[@]}"} \
  -- "local:///opt/recall-spark/$job" "$config" "$@"
