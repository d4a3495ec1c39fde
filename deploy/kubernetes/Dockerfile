# From the project's root: docker build -f deploy/kubernetes/Dockerfile -t recall-spark .

# Spark's own image has Python 3.10, which is too old, so only Spark and its entry point are taken from it.
FROM apache/spark:4.3.0-scala2.13-java17-ubuntu AS spark

FROM python:3.11-slim-bookworm AS base
# hadolint ignore=DL3008
RUN apt-get update -q \
    && apt-get install -qy --no-install-recommends libnss-wrapper openjdk-17-jre-headless procps tini \
    && rm -rf /var/lib/apt/lists/* \
    && ln -s /usr/lib/jvm/java-17-openjdk-"$(dpkg --print-architecture)" /opt/java \
    && useradd --system --uid 185 --user-group --create-home spark
COPY --from=spark /opt/spark /opt/spark
COPY --from=spark /opt/entrypoint.sh /opt/decom.sh /opt/
ENV JAVA_HOME=/opt/java SPARK_HOME=/opt/spark

FROM base AS s3
# Spark resolves the AWS SDK that goes with this release of Hadoop.
RUN touch /tmp/nothing.py \
    && /opt/spark/bin/spark-submit --conf spark.jars.ivy=/tmp/ivy \
       --packages org.apache.hadoop:hadoop-aws:3.5.0 /tmp/nothing.py

FROM base AS environment
# PyTorch's CPU index here saves several GB of CUDA libraries.
ARG PIP_EXTRA_INDEX_URL
WORKDIR /source
COPY pyproject.toml constraints.txt README.md ./
COPY scripts/setup.sh scripts/
COPY recall_spark recall_spark
RUN scripts/setup.sh /opt/environment --no-cache-dir '.[s3]' \
    && rm -r /opt/environment/lib/python3.11/site-packages/pyspark/jars

FROM base
COPY --from=s3 /tmp/ivy/jars/ /opt/spark/jars/
COPY --from=environment /opt/environment /opt/environment
COPY jobs /opt/recall-spark/jobs
ENV PATH=/opt/environment/bin:$PATH PYSPARK_PYTHON=/opt/environment/bin/python
WORKDIR /home/spark
USER 185
ENTRYPOINT ["/opt/entrypoint.sh"]
