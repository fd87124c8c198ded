# shellcheck shell=bash
# The programs of the one-node Kubernetes that `make test-cluster` starts. See tests/support/cluster.

KUBERNETES_VERSION=1.34.3
ETCD_VERSION=3.4.16
# The CNI plugins are unpacked here, where no container runtime of the host looks for them.
CLUSTER_FILES=.venv/cluster

ensure_cluster_tools() {
  if [[ $(uname -s) != Linux ]] || ! is_root; then
    say "The test cluster needs Linux and root, so its programs are not installed."
    return
  fi
  ensure_debian_tool containerd containerd
  ensure_debian_tool runc runc
  ensure_debian_tool dnsmasq dnsmasq-base # The program alone, with no service.
  ensure_debian_tool gcc gcc
  ensure_debian_tool ip iproute2
  ensure_debian_tool iptables iptables
  ensure_debian_tool nft nftables
  ensure_debian_tool openssl openssl
  ensure_conda_tool helm kubernetes-helm
  fetch_conda_tool kubelet "kubernetes-server=$KUBERNETES_VERSION"
  fetch_conda_tool kubectl "kubernetes-client=$KUBERNETES_VERSION"
  fetch_conda_tool etcd "etcd=$ETCD_VERSION"
  ensure_cni_plugins
}

ensure_cni_plugins() {
  local package=containernetworking-plugins
  if [[ -x $CLUSTER_FILES/usr/lib/cni/bridge ]] || ! have apt-get; then
    return
  fi
  say "Unpacking Debian's package $package into $CLUSTER_FILES."
  unpack_debian_package "$CLUSTER_FILES" $package ||
    say "Going on without $package, which the test cluster needs."
}
