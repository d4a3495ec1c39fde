#!/usr/bin/env bash
# Sets up a virtual environment with the tested versions: setup.sh FOLDER PIP-TARGET...
# Installs Java and a compiler where it has the right to, and otherwise prints the command that does.
set -euo pipefail
cd "$(dirname "$0")/.."
venv=$1
shift
python=${PYTHON:-python3}

install() { # what, then its package on Debian, on Fedora and the command on macOS
  local command
  if command -v apt-get >/dev/null; then
    command="apt-get update -q && DEBIAN_FRONTEND=noninteractive apt-get install -qy $2"
  elif command -v dnf >/dev/null; then
    command="dnf install -y $3"
  else
    echo "$1 is missing. On macOS, run: $4" >&2
    exit 1
  fi
  echo "$1 is missing." >&2
  if [ "$(id -u)" = 0 ]; then
    sh -c "$command"
  elif sudo -n true 2>/dev/null; then
    sudo sh -c "$command"
  else
    echo "Run this, then try again: sudo sh -c '$command'" >&2
    exit 1
  fi
}

has_java() {
  local major
  major=$("${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | sed -n 's/.*version "\([0-9]*\).*/\1/p')
  [ "${major:-0}" -ge 17 ]
}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
  echo "Python 3.11 or later is needed. Name one, as in: make demo PYTHON=python3.11" >&2
  exit 1
fi
if ! has_java; then
  install "Java 17" '$(apt-cache show openjdk-17-jre-headless >/dev/null 2>&1 && echo openjdk-17 || echo default)-jre-headless' \
    java-21-openjdk-headless "brew install --cask temurin@17"
  has_java || { echo "Java is still older than 17: point JAVA_HOME at the new one." >&2; exit 1; }
fi
command -v g++ >/dev/null || install "The C++ compiler for Annoy" g++ gcc-c++ "xcode-select --install"
"$python" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
  install "Python's venv module or headers" "python3-venv python3-dev" python3-devel "brew install python"

[ -x "$venv/bin/pip" ] || "$python" -m venv "$venv"
echo "Installing into $venv. The first time takes a few minutes." >&2
# Annoy's own flags, -march=native and -ffast-math, crash on older CPUs and on recent macOS.
export ANNOY_COMPILER_ARGS=-O3,-std=c++14,-fpermissive,-DANNOYLIB_MULTITHREADED_BUILD
# A cached wheel may have been built with those flags.
"$venv/bin/pip" install -q --no-cache-dir -c constraints.txt annoy
"$venv/bin/pip" install -q -c constraints.txt "$@"
