# shellcheck shell=bash
# The programs that only tests use. A test whose program is missing is skipped, except in CI.

# conda-forge's programs. The tests look here, and then on PATH.
TOOLS=.venv/tools

ensure_test_tools() {
  ensure_debian_tool apparmor_parser apparmor
  ensure_debian_tool runsc runsc
  ensure_debian_tool shellcheck shellcheck
  ensure_debian_tool systemd-analyze systemd
  ensure_registry
  ensure_promtool
  ensure_conda_tool weed seaweedfs
  ensure_conda_tool helm kubernetes-helm
  ensure_compose
  ensure_crun
}

ensure_benchmark_tools() {
  ensure_debian_tool bwrap bubblewrap
  ensure_crun
}

# Debian 12's crun is much slower than a current one.
ensure_crun() {
  [[ ! -d $SYSROOT/sys/fs/cgroup ]] || ensure_conda_tool crun crun
}

# In a folder of its own, since it would otherwise hide the host's, and the tests want both.
ensure_current_runc() {
  TOOLS=.venv/current-runc fetch_conda_tool runc runc
}

# ensure_debian_tool COMMAND PACKAGE. Only the files are wanted: nothing is registered with Docker.
ensure_debian_tool() {
  if have apt-get && ! have "$1"; then
    install_packages "$1" "apt-get=$2" || say "Going on without $1, which some tests need."
  fi
}

ensure_registry() {
  have docker-registry && return
  ensure_debian_tool docker-registry docker-registry
  if have docker-registry && have_systemd; then
    say "That package also starts a system service, which the tests do not need." \
      "\`sudo systemctl disable --now docker-registry\` turns it off."
  fi
}

# Installing Debian's package would start Prometheus and a node exporter, so it is only unpacked.
# It goes beside Python, since micromamba refuses a $TOOLS that it did not create.
ensure_promtool() {
  local files=.venv/promtool-files
  if have promtool || [[ -x .venv/bin/promtool ]] || ! have apt-get; then
    return
  fi
  say "promtool is missing. Unpacking it from Debian's package into .venv/bin."
  # Debian 12 has it in `prometheus`; later releases package it apart.
  if ! unpack_debian_package "$files" promtool prometheus ||
    ! install "$files/usr/bin/promtool" .venv/bin/promtool; then
    say "Going on without promtool, which some tests need."
  fi
  rm -rf "$files"
}

# unpack_debian_package FOLDER PACKAGE...
# Puts the files of the first package that apt has in the folder, and installs nothing.
unpack_debian_package() {
  local target=$1 download=.venv/download status=0
  shift
  rm -rf "$download"
  mkdir -p "$download"
  if ! logged download_debian_package "$download" "$@" && can_be_root; then
    say "apt could not fetch it. Updating apt's package lists."
    logged as_root apt-get update -q || true
    quietly download_debian_package "$download" "$@" || true
  fi
  dpkg-deb --extract "$download"/*.deb "$target" 2>/dev/null || status=1
  rm -rf "$download"
  return $status
}

# download_debian_package FOLDER PACKAGE...
download_debian_package() (
  cd "$1" || exit
  for package in "${@:2}"; do
    apt-get download -qq "$package" && exit
  done
)

# ensure_conda_tool COMMAND PACKAGE
ensure_conda_tool() {
  have "$1" || fetch_conda_tool "$@"
}

# fetch_conda_tool COMMAND PACKAGE, whatever PATH has.
fetch_conda_tool() {
  local action=create
  if [[ -x $TOOLS/bin/$1 ]]; then
    return
  elif ! have micromamba; then
    say "Going on without $1, which some tests need. Install it, or micromamba to have it fetched."
    return
  fi
  [[ ! -d $TOOLS/conda-meta ]] || action=install
  say "$1 is missing. Installing conda-forge's package $2 in $TOOLS with micromamba."
  quietly micromamba "$action" --yes --prefix "$PWD/$TOOLS" \
    --override-channels --channel conda-forge "$2" ||
    say "Going on without $1, which some tests need."
}

# Compose 1, which Debian 12 ships, is too old for the tests.
ensure_compose() {
  docker compose version >/dev/null 2>&1 && return
  if ! have docker-compose || [[ $(docker-compose version --short) == 1.* ]]; then
    fetch_conda_tool docker-compose docker-compose
  fi
}
