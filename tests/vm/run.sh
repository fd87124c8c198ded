#!/usr/bin/env bash
# Runs tests in a Debian 13 guest, which has systemd, cgroup v2, overlay2 and AppArmor.
# It is emulated, which works anywhere. ACCEL=kvm is many times faster on a host that has KVM.
# Any arguments go to one run of pytest, in place of the runs at the end of this file.
#
# The guest has no network. Its disk and QEMU are set up once, in .venv/vm; delete that to renew
# them. Each boot passes it the checkout and the images on further disks, and then drops its changes.
set -euo pipefail
cd "$(dirname "$0")/../.."

VM=$PWD/.venv/vm
QEMU=$VM/qemu
PYTHON=.venv/bin/python
PACKAGES=(
  linux-image-cloud-amd64 systemd-sysv dbus udev apparmor iproute2 iptables procps ca-certificates
  docker.io docker-cli crun runc redis-server python3 python3-pip python3-venv
  caddy curl openssl prometheus
)

die() {
  echo "test-vm: $*" >&2
  exit 1
}

# debian_13 FOLDER OPTION...
debian_13() {
  local mirror
  mirror=$($PYTHON -c "
from sandpool_worker.images.apt_sources import debian_sources
print(*(source.uri for source in debian_sources()[:1]))")
  mmdebstrap --quiet "${@:2}" trixie "$1" ${mirror:+"$mirror"}
}

make_disk() {
  local root=$VM/root
  echo "test-vm: Making the guest's disk."
  rm -rf --one-file-system "$VM"
  mkdir -p "$VM"
  debian_13 "$QEMU" --variant=extract --include=qemu-system-x86
  debian_13 "$root" --variant=apt --include="${PACKAGES[*]}"
  $PYTHON -m pip download --quiet --disable-pip-version-check --dest "$root/wheels" \
    --python-version 3.13 --only-binary :all: --constraint constraints.txt '.[dev]' editables
  printf '[global]\nno-index = true\nfind-links = /wheels\n' >"$root/etc/pip.conf"
  chroot "$root" python3 -m venv /opt/tests
  chroot "$root" sh -c '/opt/tests/bin/pip install --quiet --no-index --no-deps /wheels/*.whl'
  echo guest >"$root/etc/hostname"
  printf '127.0.0.1 localhost guest\n::1 localhost\n' >"$root/etc/hosts"
  : >"$root/etc/resolv.conf"
  cat >"$root/etc/systemd/system/sandpool-guest-tests.service" <<'UNIT'
[Unit]
SuccessAction=poweroff
FailureAction=poweroff

[Service]
Type=exec
Delegate=yes
TasksMax=infinity
StandardOutput=file:/dev/ttyS1
ExecStart=sh -c 'mkdir /src && tar -C /src -xf /dev/vdb && exec /src/tests/vm/guest.sh'
UNIT
  cp "$root"/boot/vmlinuz-* "$VM/kernel"
  cp "$root"/boot/initrd.img-* "$VM/initrd"
  mkfs.ext4 -q -d "$root" "$VM/disk.new" 24G >/dev/null
  rm -rf --one-file-system "$root"
  mv "$VM/disk.new" "$VM/disk"
  recipe >"$VM/made-from"
}

recipe() {
  { declare -p PACKAGES && declare -f make_disk && cat constraints.txt; } | cksum
}

pack_checkout() {
  printf '%s\n' "$@" >"$VM/arguments"
  git ls-files -z --cached --others --exclude-standard |
    tar --create --file "$VM/checkout.tar" --ignore-failed-read --null --files-from - \
      --directory "$VM" arguments
}

# Debian 13's QEMU, whatever the host has: 7.2 is half as fast, which fails tests of tight limits.
qemu() {
  local libraries=$QEMU/usr/lib/x86_64-linux-gnu
  QEMU_MODULE_DIR=$libraries/qemu "$libraries/ld-linux-x86-64.so.2" --library-path "$libraries" \
    "$QEMU/usr/bin/qemu-system-x86_64" -L "$QEMU/usr/share/qemu" -L "$QEMU/usr/share/seabios" "$@"
}

boot() {
  local options='root=/dev/vda rw console=ttyS0 panic=-1 systemd.unit=sandpool-guest-tests.service'
  # The console is slow. Printing an OOM report there would make the supervisor queue for the OOM
  # killer, which may then kill it too.
  options+=' loglevel=3'
  # Emulated, the defences against speculative execution cost much time, and no test concerns them.
  [[ ${ACCEL:-} == kvm ]] || options+=' mitigations=off'
  qemu -accel "${ACCEL:-tcg,thread=multi}" -cpu Nehalem -smp "$(nproc)" -m 6G \
    -nodefaults -display none -nic none -no-reboot -device virtio-rng-pci \
    -kernel "$VM/kernel" -initrd "$VM/initrd" \
    -append "$options" \
    -drive "file=$VM/disk,format=raw,if=virtio,snapshot=on" \
    -drive "file=$VM/checkout.tar,format=raw,if=virtio,readonly=on" \
    -drive "file=$VM/images,format=raw,if=virtio,snapshot=on" \
    -serial "file:$VM/console.log" -serial stdio </dev/null | tee "$VM/tests.log"
}

# pytest_in_guest ARGUMENT... Each run has a boot of its own, since some tests change their host.
pytest_in_guest() {
  echo "test-vm: pytest $*"
  pack_checkout "$@"
  if ! boot || ! grep --quiet '^guest: every test passed' "$VM/tests.log"; then
    failed+=$'\n'"  tests/vm/run.sh $*"
    cat "$VM/console.log" >>"$VM/failed-consoles.log"
  fi
}

[[ $(uname -sm) == "Linux x86_64" && $EUID == 0 ]] || die "It needs root, on x86-64 Linux."
for program in mmdebstrap mkfs.ext4; do
  command -v $program >/dev/null || die "$program is missing. Run \`deploy/setup.sh vm\`."
done
recipe | cmp --silent - "$VM/made-from" || make_disk
$PYTHON -m tests.vm.image_disk "$VM/images"

failed=
rm -f "$VM/failed-consoles.log"
if (($#)); then
  pytest_in_guest "$@"
else
  pytest_in_guest tests/contract/engines
  pytest_in_guest --engine oci tests/contract/engines \
    tests/integration/oci/test_{host,like_docker,shared_files}.py
  pytest_in_guest --engine oci --oci-runtime runc tests/contract/engines/test_{hardening,limits}.py
  pytest_in_guest tests/vm/test_systemd_unit.py
  pytest_in_guest tests/vm/test_production_guide.py
fi
[[ -z $failed ]] || die "These runs failed. Their consoles are in $VM/failed-consoles.log.$failed"
