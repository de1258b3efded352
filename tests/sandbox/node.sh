# shellcheck shell=bash
# One node: containerd, the kubelet and kube-proxy, with dual-stack pods.

join_network() {
  local n=$1 peer
  retry 10 ip link show eth0
  ip link set lo up
  ip addr add "10.77.0.1$n/24" dev eth0
  ip addr add "fd77::1$n/64" dev eth0 nodad
  ip link set eth0 up
  ip route add default via "$API_HOST"
  ip route add default via fd77::1
  echo 1 >/proc/sys/net/ipv4/ip_forward
  echo 1 >/proc/sys/net/ipv6/conf/all/forwarding
  # Duplicate address detection would keep the pods' gateway unusable for its first seconds.
  echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad
  for peer in "${NODES[@]}" "$VIRTUAL_NODE"; do
    [[ $peer != "$n" ]] || continue
    ip route add "10.244.$peer.0/24" via "10.77.0.1$peer"
    ip route add "fd44:$peer::/64" via "fd77::1$peer"
  done
}

hide_host_files() {
  local n=$1 dir=$STATE/node$1 setting
  mkdir -p "$dir/lib" "$STATE/log/node$n"
  # With no name server, a pull of an image that was not loaded fails at once.
  touch "$dir/resolv.conf"
  mount --bind "$dir/resolv.conf" /etc/resolv.conf
  # Its own /run and /var, so that sockets and state sit at their standard paths.
  mount -t tmpfs run /run
  mount --bind "$dir/lib" /var/lib
  mount --bind "$STATE/log/node$n" /var/log
  # The kubelet rewrites these machine-wide settings, so it gets copies.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops} kernel/keys/root_max{keys,bytes}; do
    cat "/proc/sys/$setting" >"/run/${setting//\//.}"
    mount --bind "/run/${setting//\//.}" "/proc/sys/$setting"
  done
  mount --make-rshared /
}

write_node_configuration() { # N CGROUP_DRIVER
  local n=$1 dir=$STATE/node$1 cgroup_root=/$NAME/node$1 uses_systemd=false
  [[ $2 != systemd ]] || cgroup_root=/ uses_systemd=true
  mkdir -p "$dir"/{cni,plugins,static-pods}
  ln -s "$(dirname "$(command -v host-local)")"/* "$HERE/shapes" "$dir/plugins/"
  # On a bridge, Services need br_netfilter, and loading that would change the host's own bridges.
  local cni=${SANDBOX_CNI:-ptp}
  [[ ! -d /proc/sys/net/bridge ]] || cni=${SANDBOX_CNI:-bridge}
  cat >"$dir/cni/10-sandbox.conflist" <<CONFIG
{"cniVersion": "1.0.0", "name": "sandbox", "plugins": [{"type": "$cni", "hairpinMode": true, "isGateway": true,
  "ipam": {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
  "ranges": [[{"subnet": "10.244.$n.0/24"}], [{"subnet": "fd44:$n::/64"}]]}}]}
CONFIG
  # restrict_oom_score_adj and KubeletInUserNamespace: root may lack CAP_SYS_RESOURCE.
  cat >"$dir/containerd.toml" <<CONFIG
version = 2
[plugins."io.containerd.internal.v1.opt"]
path = "/var/lib/containerd/opt"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$WORKLOAD_IMAGE"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
cni = { bin_dir = "$dir/plugins", conf_dir = "$dir/cni" }
registry = { config_path = "$dir/registries" }
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = { SystemdCgroup = $uses_systemd }
CONFIG
  # For a registry that a test starts, which speaks plain HTTP.
  mkdir -p "$dir/registries/$API_HOST:5000"
  echo "[host.\"http://$API_HOST:5000\"]" >"$dir/registries/$API_HOST:5000/hosts.toml"
  cat >"$dir/kubelet.yaml" <<CONFIG
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication: {x509: {clientCAFile: $STATE/pki/ca.crt}}
cgroupDriver: $2
cgroupRoot: $cgroup_root
clusterDNS: [$API_HOST]
clusterDomain: cluster.local
featureGates: {KubeletInUserNamespace: true}
failSwapOn: false
staticPodPath: $dir/static-pods
resolvConf: ""
volumePluginDir: /var/lib/kubelet/volume-plugins
maxPods: 200
imageGCHighThresholdPercent: 100
evictionHard: {nodefs.available: 0%, imagefs.available: 0%, nodefs.inodesFree: 0%}
CONFIG
}

start_runtime() {
  spawn "containerd$1" containerd --config "$STATE/node$1/containerd.toml"
  retry 120 ctr -n k8s.io images import "$STATE/workload.tar"
}

start_kubelet() { # N [FLAG...]
  spawn "kubelet$1" kubelet --config "$STATE/node$1/kubelet.yaml" --kubeconfig "$KUBECONFIG" \
    --cert-dir /var/lib/kubelet/pki --node-ip "10.77.0.1$1,fd77::1$1" "${@:2}"
}

start_kube_proxy() { # N [FLAG...]
  spawn "kube-proxy$1" kube-proxy --kubeconfig "$KUBECONFIG" --cluster-cidr 10.244.0.0/16,fd44::/16 \
    --oom-score-adj 0 --conntrack-max-per-core 0 "${@:2}"
}

# Runs as the first process of the node's namespaces.
node() {
  local n=$1
  touch "$STATE/node$n/entered"
  hostname "node$n"
  join_network "$n"
  hide_host_files "$n"
  write_node_configuration "$n" cgroupfs
  start_runtime "$n"
  start_kubelet "$n"
  start_kube_proxy "$n" ${SANDBOX_PROXY_FLAG:+"$SANDBOX_PROXY_FLAG"}
  wait
}
