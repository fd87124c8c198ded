#!/bin/bash
# Runs a one-node Kubernetes in namespaces of its own: node.sh run STATE_FOLDER
#
# It prints the id of the cluster's process 1. When its standard input closes, it ends every process
# of the cluster and removes its cgroups and STATE_FOLDER. It needs root and cgroup v1.
set -euo pipefail
SELF=$(readlink -f "$0")
STATE=$2
CGROUP=$(basename "$STATE")
NODE_IP=10.88.0.1
ADVERTISED_CORES=64
export KUBECONFIG=$STATE/kubeconfig KUBECACHEDIR=$STATE/cache

await() {
  local end=$((SECONDS + 120))
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || { echo "Gave up on: $*" >&2; return 1; }
    sleep 0.1
  done
}

# The mount point, type and options of each cgroup hierarchy.
hierarchies() { cat "$STATE/hierarchies"; }

make_cgroups() {
  local folder name
  awk '$3 ~ /^cgroup2?$/ && $2 ~ "^/sys/fs/cgroup/" {print $2, $3, $4}' /proc/self/mounts >"$STATE/hierarchies"
  while read -r folder _; do mkdir "$folder/$CGROUP"; done < <(hierarchies)
  for name in cpus mems; do
    cat "/sys/fs/cgroup/cpuset/cpuset.$name" >"/sys/fs/cgroup/cpuset/$CGROUP/cpuset.$name"
  done
}

remove_everything() {
  local folder
  if [[ -n ${launcher:-} ]]; then
    # Its child is the cluster's process 1, whose end takes every other process and mount along.
    pkill -KILL -P "$launcher" || kill -KILL "$launcher" || true
    wait "$launcher" || true
  fi 2>/dev/null
  while read -r folder _; do
    [[ ! -d $folder/$CGROUP ]] || await find "$folder/$CGROUP" -depth -type d -delete
  done < <(hierarchies)
  rm -rf --one-file-system "$STATE"
}

has_unshared() {
  [[ $(cat "/proc/$launcher/comm") == unshare ]] &&
    [[ $(readlink "/proc/$launcher/ns/net") != "$(readlink /proc/$$/ns/net)" ]] &&
    pgrep -P "$launcher"
}

run() {
  trap remove_everything EXIT
  make_cgroups
  unshare --mount --propagation private "$SELF" isolate "$STATE" </dev/null >"$STATE/log/node.log" 2>&1 &
  launcher=$!
  await has_unshared
  # Not the whole range, which the kubelet would take for the host's own user namespace.
  echo "0 0 2147483648" >"/proc/$launcher/uid_map"
  echo "0 0 2147483648" >"/proc/$launcher/gid_map"
  pgrep -P "$launcher"
  cat >/dev/null
}

# Still the host's root, in a private mount namespace: join our cgroups, and hide the host's state.
isolate() {
  local folder
  while read -r folder _; do echo 0 >"$folder/$CGROUP/cgroup.procs"; done < <(hierarchies)
  umount -l /sys/fs/cgroup
  if mountpoint -q /var/lib/docker; then umount -l /var/lib/docker; fi
  mount -t tmpfs -o mode=755 run /run # The sockets of Docker and of its containerd.
  mount --bind "$STATE/var-lib" /var/lib
  mount --bind "$STATE/var-log" /var/log
  # shellcheck disable=SC2016
  exec unshare --user --mount --net --uts --ipc --cgroup --pid --fork bash -c \
    'until grep -q . /proc/self/gid_map; do sleep 0.02; done; exec "$0" boot "$1"' "$SELF" "$STATE"
}

mount_kernel_folders() {
  local folder type options
  mount -t proc proc /proc
  # uid 0 here is the host's root, and the kubelet would change the host's settings.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  [[ ! -w /proc/sys/vm/overcommit_memory ]]
  mount -t sysfs -o ro sysfs /sys
  mount -t tmpfs -o mode=755 cgroup /sys/fs/cgroup
  while read -r folder type options; do
    mkdir "$folder"
    options=$(sed -E 's/,?release_agent=[^,]*//' <<<"$options")
    [[ $type == cgroup ]] || options=rw
    mount -t "$type" -o "$options" cgroup "$folder"
  done < <(hierarchies)
  advertise_cores
  mount --make-rshared /
}

# Sandboxes reserve their cores, so a node with few would run one at a time. The kubelet adds up the
# cores of all NUMA nodes, so it is shown the first one many times.
advertise_cores() {
  local nodes=/sys/devices/system/node copy
  mkdir /run/numa
  mount --bind $nodes/node0 /run/numa
  mount -t tmpfs -o mode=755 nodes $nodes
  mkdir $nodes/node0
  mount --bind /run/numa $nodes/node0
  for ((copy = 1; copy * $(nproc) < ADVERTISED_CORES; copy++)); do
    ln -s node0 $nodes/node$copy
  done
}

start() { "$@" >"$STATE/log/$1.log" 2>&1 & }

# Process 1 of the cluster, with which everything ends. No route leads out of its network.
boot() {
  local identity=("$STATE/cert.pem" "$STATE/key.pem")
  export GOGC=400 # Memory is plentiful, and processor time is not.
  mount_kernel_folders
  hostname node
  ip link set lo up
  ip link add cni0 address 02:00:00:00:00:01 type bridge
  ip addr add $NODE_IP/22 dev cni0
  ip link set cni0 up
  start containerd -c "$STATE/containerd.toml"
  start dnsmasq --no-daemon --conf-file=/dev/null --no-resolv --no-hosts --local=/#/ \
    --hostsdir="$STATE/hosts"
  start etcd --data-dir /run/etcd --listen-peer-urls http://127.0.0.1:2380 \
    --listen-client-urls http://127.0.0.1:2379 --advertise-client-urls http://127.0.0.1:2379
  start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address $NODE_IP \
    --service-cluster-ip-range 10.96.0.0/24 --authorization-mode RBAC \
    --enable-priority-and-fairness=false --feature-gates SizeBasedListCostEstimate=false \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --tls-cert-file "${identity[0]}" --tls-private-key-file "${identity[1]}" \
    --client-ca-file "${identity[0]}" --kubelet-preferred-address-types InternalIP \
    --kubelet-client-certificate "${identity[0]}" --kubelet-client-key "${identity[1]}" \
    --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file "${identity[0]}" --service-account-signing-key-file "${identity[1]}"
  await kubectl get --raw /readyz
  start kubelet --config "$STATE/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip $NODE_IP
  start kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  start kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --service-account-private-key-file "${identity[1]}" --root-ca-file "${identity[0]}" \
    --flex-volume-plugin-dir /var/lib/flex
  start kube-proxy --kubeconfig "$KUBECONFIG" --oom-score-adj 0 --conntrack-max-per-core 0 \
    --conntrack-tcp-timeout-established 0 --conntrack-tcp-timeout-close-wait 0
  while :; do sleep 3600 & wait $! || :; done
}

case $1 in
  run | isolate | boot) "$1" ;;
  *) exit 2 ;;
esac
