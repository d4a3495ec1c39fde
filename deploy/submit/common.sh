# shellcheck shell=bash disable=SC2034
# What the submit scripts share. docs/deploy.md lists the variables.
set -euo pipefail

if [ $# -eq 0 ]; then
  echo "usage: $0 CONFIG [--as-of DATE] [--set KEY=VALUE] [--json]" >&2
  exit 2
fi
config=$1
shift

project=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
python=${PYTHON:-$project/.venv/bin/python}
archive=${ARCHIVE:-$project/dist/environment.tar.gz}
job=jobs/${JOB:-nightly}.py
read -r -a site_options <<<"${SPARK_OPTIONS:-}"

# The job's own code for bad settings, so that a scheduler does not retry.
refuse() {
  echo "$*" >&2
  exit 2
}

require() { # variable, example
  [ -n "${!1:-}" ] || refuse "Set $1, as in $1=$2"
}

require_archive() {
  [[ $archive == *://* || -f $archive ]] || refuse "$archive is missing: run deploy/pack-environment.sh, or set ARCHIVE"
}

submit() { # Spark's options, --, the job and its arguments
  local options=(--name recall-spark --conf spark.dynamicAllocation.enabled=false)
  while [ "$1" != -- ]; do
    options+=("$1")
    shift
  done
  shift
  if [ -z "${SPARK_HOME:-}" ]; then
    SPARK_HOME=$("$python" -c 'import importlib.util as u; print(u.find_spec("pyspark").submodule_search_locations[0])' \
      2>/dev/null) || refuse "$python has no pyspark: set PYTHON or SPARK_HOME"
  fi
  export SPARK_HOME
  # The site's options come last, since the last of a repeated option wins.
  exec "$SPARK_HOME/bin/spark-submit" "${options[@]}" ${site_options[@]+"${site_options[@]}"} "$@"
}
