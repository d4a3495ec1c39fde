#!/usr/bin/env bash
# A Spark master and two one-core workers on 127.0.0.1, from the pyspark package of ${PYTHON:-python3}.
#   master=$(deploy/standalone.sh start [STATE-FOLDER])
#   deploy/standalone.sh stop [STATE-FOLDER]
# Ports are free ones, unless SPARK_MASTER_PORT or SPARK_MASTER_WEBUI_PORT is set.
set -euo pipefail

action=${1:-}
state=${2:-$(dirname "$0")/../runs/standalone}
workers=(worker-1 worker-2)

fail() {
  echo "$*" >&2
  exit 1
}

# A pid may have been reused since it was recorded, so the process must also name this cluster's folder.
is_running() {
  [ -f "$state/$1.pid" ] && [[ $(ps -ww -o args= -p "$(cat "$state/$1.pid")") == *"$state/spark.properties"* ]]
}

launch() { # name, class, arguments
  local name=$1 class=$2
  shift 2
  : >"$state/$name.log"
  # Job control gives the daemon a process group, which its executors join.
  set -m
  SPARK_LOCAL_DIRS=$state/$name/scratch nohup "$SPARK_HOME/bin/spark-class" "org.apache.spark.deploy.$class" \
    --host 127.0.0.1 --properties-file "$state/spark.properties" "$@" </dev/null >>"$state/$name.log" 2>&1 &
  set +m
  echo $! >"$state/$name.pid"
}

await() { # name, then the pattern to print from its log
  local deadline=$((SECONDS + 120))
  until grep -m1 -Eo "$2" "$state/$1.log"; do
    if ! kill -0 "$(cat "$state/$1.pid")" 2>/dev/null || [ $SECONDS -ge $deadline ]; then
      tail -n 20 "$state/$1.log" >&2
      fail "The $1 did not start. Its log: $state/$1.log"
    fi
    sleep 0.2
  done
}

start() {
  local name master
  for name in master "${workers[@]}"; do
    ! is_running "$name" || fail "A cluster is already running in $state. Stop it, or name another folder."
  done
  # Not resolved through links: a virtual environment's python is one.
  PYSPARK_PYTHON=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
  SPARK_HOME=$("$PYSPARK_PYTHON" -c 'import importlib.util as u; print(u.find_spec("pyspark").submodule_search_locations[0])' \
    2>/dev/null) || fail "$PYSPARK_PYTHON has no pyspark. Set PYTHON to an interpreter that has."
  export PYSPARK_PYTHON SPARK_HOME SPARK_SCALA_VERSION=2.13 SPARK_LOCAL_IP=127.0.0.1
  export SPARK_DAEMON_MEMORY=${SPARK_DAEMON_MEMORY:-256m}
  # The daemons do little, and would otherwise compete with the job for its cores.
  export SPARK_DAEMON_JAVA_OPTS=${SPARK_DAEMON_JAVA_OPTS:--XX:+UseSerialGC -XX:TieredStopAtLevel=1}
  # A site's logging settings could hide the lines that are awaited below.
  export SPARK_CONF_DIR=$state
  # The REST server would run code for any local user, and Python jobs cannot use it.
  echo "spark.master.rest.enabled false" >"$state/spark.properties"

  trap stop EXIT
  trap 'exit 1' INT TERM
  launch master master.Master --port "${SPARK_MASTER_PORT:-0}" --webui-port "${SPARK_MASTER_WEBUI_PORT:-0}"
  master=$(await master 'spark://127\.0\.0\.1:[0-9]+')
  for name in "${workers[@]}"; do
    launch "$name" worker.Worker --port 0 --webui-port 0 --cores 1 --memory "${SPARK_WORKER_MEMORY:-4g}" \
      --work-dir "$state/$name" "$master"
  done
  for name in "${workers[@]}"; do
    await "$name" 'Successfully registered with master' >/dev/null
  done
  trap - EXIT
  echo "$master"
}

stop() {
  local name group groups=() deadline=$((SECONDS + 20))
  for name in "${workers[@]}" master; do
    if is_running "$name"; then
      groups+=("$(cat "$state/$name.pid")")
    fi
    rm -f "$state/$name.pid"
  done
  for group in ${groups[@]+"${groups[@]}"}; do
    kill -TERM -- "-$group" 2>/dev/null || true
  done
  for group in ${groups[@]+"${groups[@]}"}; do
    # Zombies do not count: in a container, nothing may ever reap them.
    while ps -A -o pgid= -o stat= | awk -v group="$group" '$1 == group && $2 !~ /^Z/ { n++ } END { exit !n }'; do
      [ $SECONDS -lt $deadline ] || kill -KILL -- "-$group" 2>/dev/null || true
      sleep 0.2
    done
  done
}

case $action in
start) mkdir -p "$state" ;;
stop) [ -d "$state" ] || exit 0 ;;
*)
  echo "usage: $0 start|stop [STATE-FOLDER]" >&2
  exit 2
  ;;
esac
state=$(cd "$state" && pwd -P)
"$action"
