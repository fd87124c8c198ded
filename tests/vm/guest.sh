#!/usr/bin/env bash
# What the guest of run.sh does, as root, with the checkout in /src and the images on /dev/vdc.
set -euo pipefail
cd /src
export CI=true HOME=/root PATH=/opt/tests/bin:$PATH PYTHONUNBUFFERED=1

pip install --quiet --no-deps --no-build-isolation --editable .
apparmor_parser --replace --skip-cache profiles/apparmor
mount /dev/vdc /mnt
for folder in docker sandpool-oci; do
  mount --bind --mkdir /mnt/$folder /var/lib/$folder
done
# The kernel patches its own code when the first CPU quota or device filter comes and the last goes,
# which can crash it on an older QEMU. So one of each stays for the whole run.
systemd-run --quiet --property CPUQuota=100% --property DevicePolicy=closed sleep infinity
systemctl start docker
uname -sr
docker info --format 'Docker {{.ServerVersion}}, cgroup v{{.CgroupVersion}}, {{.Driver}}'

# Emulated, a container takes seconds of CPU time to start, so two workers' starts would time each
# other out. And Node.js takes longer to start than this test's job may run.
options=(--numprocesses "$(nproc)")
[[ $(systemd-detect-virt) == kvm ]] || options=(--numprocesses 0 --deselect
  'tests/contract/engines/test_built_in_runtimes.py::test_unflushed_output_survives_a_stop[javascript]')

mapfile -t arguments <arguments
trap 'journalctl --no-pager --output=short-monotonic --lines=2000 >/dev/ttyS0' ERR
# A run takes long, so each failure is shown as it comes.
pytest --verbose --instafail --durations=10 --color=no "${options[@]}" "${arguments[@]}"
echo "guest: every test passed"
