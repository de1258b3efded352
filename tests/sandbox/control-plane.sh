# shellcheck shell=bash
# The control plane, cluster DNS, and the bridge that joins the nodes.

make_credentials() (
  cd "$STATE/pki" || exit
  local key=(-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 30)
  sign() {
    openssl req -x509 "${key[@]}" -CA ca.crt -CAkey ca.key -subj "$2" -keyout "$1.key" -out "$1.crt" \
      -addext basicConstraints=CA:FALSE "${@:3}"
  }
  {
    openssl req -x509 "${key[@]}" -subj /CN=sandbox -keyout ca.key -out ca.crt
    sign api /CN=kube-apiserver -addext "subjectAltName=IP:$API_HOST,IP:10.96.0.1,DNS:kubernetes.default.svc"
    sign admin /O=system:masters/CN=admin
    openssl genrsa -out accounts.key 2048
    kubectl config set-cluster sandbox --server "https://$API_HOST:6443" --certificate-authority ca.crt --embed-certs
    kubectl config set-credentials admin --client-certificate admin.crt --client-key admin.key --embed-certs
    kubectl config set-context sandbox --cluster sandbox --user admin
    kubectl config use-context sandbox
  } >"$STATE/log/credentials.log" 2>&1
)

# Names outside the cluster come from $STATE/hosts; nothing is forwarded. Those under silent.test
# get no answer.
start_dns() {
  touch "$STATE/hosts"
  cat >"$STATE/Corefile" <<CONFIG
cluster.local {
  bind $API_HOST
  kubernetes {
    kubeconfig $KUBECONFIG
  }
}
silent.test {
  bind $API_HOST
  erratic {
    drop 1
  }
}
. {
  bind $API_HOST
  hosts $STATE/hosts {
    ttl 1
    reload 1s
  }
}
CONFIG
  spawn coredns coredns -conf "$STATE/Corefile"
}

start_node() {
  local n=$1
  mkdir "$STATE/node$n"
  spawn "node$n" unshare --net --mount --uts --pid --fork --mount-proc "$SELF" _node "$n"
  echo $! >"$STATE/node$n/pid"
  retry 10 test -e "$STATE/node$n/entered"
  ip link add "node$n" type veth peer name eth0 netns $!
  connect_node "$n"
}

connect_node() {
  local n=$1
  ip link set "node$n" master switch up
  ip route add "10.244.$n.0/24" via "10.77.0.1$n"
  ip route add "fd44:$n::/64" via "fd77::1$n"
}

# Runs as the first process of the cluster's namespaces.
control_plane() {
  local pki=$STATE/pki n
  ip link set lo up
  # A fixed address, or the bridge would change its own as ports join.
  ip link add switch address 02:77:00:00:00:01 type bridge
  ip addr add "$API_HOST/24" dev switch
  ip addr add fd77::1/64 dev switch nodad
  ip link set switch up
  spawn etcd etcd --data-dir "$STATE/etcd" --listen-client-urls http://127.0.0.1:2379 \
    --advertise-client-urls http://127.0.0.1:2379 --listen-peer-urls http://127.0.0.1:2380
  spawn apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$API_HOST" \
    --tls-cert-file "$pki/api.crt" --tls-private-key-file "$pki/api.key" --client-ca-file "$pki/ca.crt" \
    --kubelet-client-certificate "$pki/admin.crt" --kubelet-client-key "$pki/admin.key" \
    --kubelet-preferred-address-types InternalIP --authorization-mode RBAC --allow-privileged \
    --enable-admission-plugins OwnerReferencesPermissionEnforcement \
    --service-account-issuer https://kubernetes.default.svc --service-account-key-file "$pki/accounts.key" \
    --service-account-signing-key-file "$pki/accounts.key" --service-cluster-ip-range 10.96.0.0/16,fd96::/112
  retry 90 kubectl get --raw /readyz
  spawn controller-manager kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --service-account-private-key-file "$pki/accounts.key" --root-ca-file "$pki/ca.crt" \
    --kube-api-qps 100 --kube-api-burst 200
  spawn scheduler kube-scheduler --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0
  start_dns
  for n in "${NODES[@]}"; do start_node "$n"; done
  ! has_virtual_node || start_virtual_node
  wait
}
