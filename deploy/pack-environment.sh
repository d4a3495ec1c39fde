#!/usr/bin/env bash
# Packs recall-spark and its tested dependencies for spark-submit --archives:
#   deploy/pack-environment.sh [ARCHIVE.tar.gz [PIP-ARGUMENT...]]
# The archive links to ${PYTHON:-python3} and does not contain it, so every host needs it at the same path.
set -euo pipefail

project=$(cd "$(dirname "$0")/.." && pwd)
archive=${1:-$project/dist/environment.tar.gz}
[ $# -eq 0 ] || shift
if [[ $archive != *.tar.gz ]]; then
  echo "usage: $0 [ARCHIVE.tar.gz [PIP-ARGUMENT...]]" >&2
  exit 2
fi
mkdir -p "$(dirname "$archive")"
archive=$(cd "$(dirname "$archive")" && pwd)/$(basename "$archive")
work=$(mktemp -d)
draft=$archive.$$.partial
trap 'rm -rf "$work" "$draft"' EXIT

# From a copy, since setuptools builds in place and would pack what an earlier build left there.
mkdir "$work/source"
cp -R "$project"/{pyproject.toml,README.md,recall_spark} "$work/source"
"$project/scripts/setup.sh" "$work/environment" "$work/source[s3]" "$@" >&2

python=$work/environment/bin/python
"$python" -m pip install -q --target "$work/packer" venv-pack==0.2.0 'setuptools<81' >&2
# Higher levels take minutes more and save little.
PYTHONPATH=$work/packer "$python" -m venv_pack --quiet --prefix "$work/environment" \
  --format tar.gz --compress-level 1 --output "$draft" >&2
# A job that starts meanwhile gets the old archive or the new one, never half.
chmod 644 "$draft"
mv "$draft" "$archive"

echo "Every host needs $("$python" -V) at $("$python" -c 'import os, sys; print(os.path.realpath(sys.executable))')" >&2
echo "$archive"
