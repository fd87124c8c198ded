#!/usr/bin/env bash
# Prepares a machine for sandpool. Prints one line before each step, and nothing when there is
# nothing to do. The steps' own output goes to setup.log. Written for bash 3.2, which macOS ships.
set -euo pipefail

cd "$(dirname "$0")/.."

# A prefix for every system path, so that tests can stand a folder in for the machine.
SYSROOT=${SETUP_SYSROOT:-}
# Debian keeps dockerd, service and apparmor_parser off an ordinary user's PATH.
PATH=$PATH:$SYSROOT/usr/sbin:$SYSROOT/sbin

source deploy/setup/system.sh
source deploy/setup/log.sh
source deploy/setup/python.sh
source deploy/setup/docker.sh
source deploy/setup/test_tools.sh
source deploy/setup/compose.sh
source deploy/setup/cluster.sh

usage() {
  cat <<'TEXT'
Usage: deploy/setup.sh COMMAND

  demo         what running jobs needs: .venv, Redis and a running Docker daemon
  test         the same, and the tools that only tests use
  oci          as test, and a current runc beside the host's
  browser      as demo, and Chromium
  frameworks   as demo, and .venv/frameworks, with deepagents and Inspect AI
  eval-peers   as demo, and .venv/eval-peers, with EvalPlus and verl
  cluster      as demo, and the programs of a one-node Kubernetes for tests
  bench        as demo, and the programs that the benchmark compares
  vm           as demo, and the programs that make the test guest's disks
  venv         .venv alone; set PYTHON to choose the interpreter for a new one
  constraints  rewrite constraints.txt from .venv
  frameworks-constraints
               rewrite tests/frameworks/constraints.txt, with the latest versions
  apparmor     install and load the AppArmor profile, on a host that has AppArmor
  compose      write deploy/.env for Compose, with new secrets, unless it exists

The output of apt, pip and the like goes to setup.log.
TEXT
}

ensure_redis() {
  have redis-server && return
  if ! install_packages Redis apt-get=redis-server dnf=redis pacman=redis brew=redis; then
    say "Going on without Redis: the embedded queue will not outlive its process."
  elif have apt-get && have_systemd; then
    say "Redis's package also starts a system service, which sandpool does not need." \
      "\`sudo systemctl disable --now redis-server\` turns it off."
  fi
}

ensure_mmdebstrap() {
  if have apt-get && ! have mmdebstrap; then
    install_packages mmdebstrap apt-get=mmdebstrap ||
      say "Going on without mmdebstrap: building images will need a container registry."
  fi
}

ensure_services() {
  ensure_docker
  ensure_redis
  ensure_mmdebstrap
}

load_apparmor_profile() {
  local target=$SYSROOT/etc/apparmor.d/sandpool
  grep -qs '^Y' "$SYSROOT/sys/module/apparmor/parameters/enabled" ||
    die "This kernel has no AppArmor, or it is switched off. sandpool runs without it."
  have apparmor_parser || install_packages apparmor_parser apt-get=apparmor pacman=apparmor ||
    die "Install apparmor_parser, then run this again."
  require_root "Loading an AppArmor profile"
  say "Loading the AppArmor profile, and copying it to $target for later boots."
  # Loaded first, so that a profile which this host rejects is not left to fail at every boot.
  as_root apparmor_parser --replace --skip-cache profiles/apparmor ||
    die "AppArmor rejected the profile, which needs AppArmor 3.0 or later. Nothing was changed."
  as_root install -m 644 profiles/apparmor "$target"
}

case "$*" in
  demo)
    ensure_venv
    ensure_services
    ;;
  test)
    ensure_venv
    ensure_services
    ensure_test_tools
    ;;
  oci)
    ensure_venv
    ensure_services
    ensure_test_tools
    ensure_current_runc
    ;;
  bench)
    ensure_venv
    ensure_services
    ensure_benchmark_tools
    ;;
  vm)
    ensure_venv
    ensure_services
    ensure_debian_tool mkfs.ext4 e2fsprogs
    ensure_debian_tool runsc runsc
    ;;
  browser)
    ensure_venv
    ensure_services
    ensure_debian_tool chromium chromium
    ;;
  frameworks)
    ensure_venv
    ensure_services
    ensure_frameworks_venv
    ;;
  eval-peers)
    ensure_venv
    ensure_services
    ensure_eval_peers
    ;;
  cluster)
    ensure_venv
    ensure_services
    ensure_cluster_tools
    ;;
  venv) ensure_venv ;;
  constraints) write_constraints ;;
  frameworks-constraints)
    ensure_venv
    write_frameworks_constraints
    ;;
  apparmor) load_apparmor_profile ;;
  compose) write_compose_env ;;
  help | -h | --help) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
