# For the Kubeflow Spark Operator. Set the image and the configuration's URI, then: kubectl apply -f nightly.yaml
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata:
  name: recall-spark
  namespace: recall-spark
spec:
  schedule: "0 2 * * *"
  timeZone: UTC
  concurrencyPolicy: Forbid
  successfulRunHistoryLimit: 3
  failedRunHistoryLimit: 7
  template:
    type: Python
    mode: cluster
    sparkVersion: "4.3.0"
    image: registry.example.com/recall-spark:0.1.0
    mainApplicationFile: local:///opt/recall-spark/jobs/nightly.py
    # The operator passes no date, so the job takes the day, in UTC, on which each attempt starts.
    arguments: ["s3a://example-bucket/shop.toml"]
    # The operator cannot tell exit codes apart, so it also retries 2 and 3.
    restartPolicy:
      type: OnFailure
      onFailureRetries: 2
      onFailureRetryInterval: 600
      onSubmissionFailureRetries: 3
      onSubmissionFailureRetryInterval: 60
    sparkConf:
      spark.dynamicAllocation.enabled: "false"
      spark.task.cpus: "2"
      # Remove these four where the service account carries a cloud identity.
      spark.kubernetes.driver.secretKeyRef.AWS_ACCESS_KEY_ID: recall-spark-s3:AWS_ACCESS_KEY_ID
      spark.kubernetes.driver.secretKeyRef.AWS_SECRET_ACCESS_KEY: recall-spark-s3:AWS_SECRET_ACCESS_KEY
      spark.kubernetes.executor.secretKeyRef.AWS_ACCESS_KEY_ID: recall-spark-s3:AWS_ACCESS_KEY_ID
      spark.kubernetes.executor.secretKeyRef.AWS_SECRET_ACCESS_KEY: recall-spark-s3:AWS_SECRET_ACCESS_KEY
    driver:
      serviceAccount: spark
      cores: 1
      memory: 2g
      memoryOverhead: 4g
    executor:
      serviceAccount: spark
      instances: 4
      cores: 4
      memory: 4g
      # A rank runs in the executor's Python worker, which counts as overhead.
      memoryOverhead: 6g
