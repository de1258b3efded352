# shellcheck shell=bash
# What can be chosen about the sandbox. Give every command for one sandbox the same values.
#
#   SANDBOX_CNI=shapes          pods get the network that their name asks for: see `shapes`
#   SANDBOX_PROXY_FLAG=FLAG     one more flag for kube-proxy
#   SANDBOX_KUBERNETES=1.30     another version of Kubernetes
#   SANDBOX_HELM=3.14           another version of Helm
#   SANDBOX_CONTAINERD=2        the containerd of Debian's unstable release
#   SANDBOX_VIRTUAL_NODE=yes    a third node: see virtual-node.sh

[[ -z ${SANDBOX_KUBERNETES:-} ]] || PATH=$TOOLS/kubernetes-$SANDBOX_KUBERNETES/bin:$PATH
[[ -z ${SANDBOX_HELM:-} ]] || PATH=$TOOLS/helm-$SANDBOX_HELM/bin:$PATH
[[ -z ${SANDBOX_CONTAINERD:-} ]] || PATH=$TOOLS/containerd-2/usr/bin:$PATH

fetch_from_conda() { # FOLDER PACKAGE...
  [[ -d $TOOLS/$1/bin ]] || micromamba create -qy -p "$TOOLS/$1" --override-channels -c conda-forge "${@:2}" ||
    die "Could not get ${*:2} from conda-forge, which needs micromamba."
}

fetch_platform() {
  local version=${SANDBOX_KUBERNETES:-}
  [[ -z $version ]] || fetch_from_conda "kubernetes-$version" kubernetes-{server,node,client}="$version"
  [[ -z ${SANDBOX_HELM:-} ]] || fetch_from_conda "helm-$SANDBOX_HELM" "kubernetes-helm=$SANDBOX_HELM"
  [[ -z ${SANDBOX_CONTAINERD:-} ]] || "$HERE/debian-packages" sid "$TOOLS/containerd-2" containerd
  ! has_virtual_node || fetch_virtual_node
}
