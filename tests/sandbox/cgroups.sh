# shellcheck shell=bash
# Gives each node a cgroup of its own, on a v1 or a v2 host.

CGROUP_ROOT=/sys/fs/cgroup

cgroup_mounts() { awk '$3 == "cgroup" || $3 == "cgroup2" { print $2 }' /proc/mounts; }

# v2: a kubelet can use only the controllers that every ancestor passes down.
delegate_controllers() {
  local controller group
  for controller in $(<$CGROUP_ROOT/cgroup.controllers); do
    [[ $controller =~ ^(cpu|cpuset|hugetlb|io|memory|pids)$ ]] || continue
    grep -qw "$controller" $CGROUP_ROOT/cgroup.subtree_control || echo "$controller" >>"$STATE/enabled-controllers"
    for group in "$CGROUP_ROOT" "$CGROUP_ROOT/$NAME" "$CGROUP_ROOT/$NAME"/node*; do
      echo "+$controller" >"$group/cgroup.subtree_control" ||
        die "The sandbox cannot delegate the $controller cgroup controller: run it on a host or VM, not in a container."
    done
  done
}

# v1: a new cpuset is empty, and no process can join it.
inherit_cpusets() {
  local cpuset=$CGROUP_ROOT/cpuset group file
  for group in "$cpuset/$NAME" "$cpuset/$NAME"/node*; do
    for file in cpuset.cpus cpuset.mems; do cat "$cpuset/$file" >"$group/$file"; done
  done
}

make_cgroups() {
  local mount n
  for mount in $(cgroup_mounts); do
    for n in "${NODES[@]}"; do mkdir -p "$mount/$NAME/node$n"; done
  done
  if [[ -e $CGROUP_ROOT/cgroup.controllers ]]; then
    delegate_controllers
  elif [[ -d $CGROUP_ROOT/cpuset ]]; then
    inherit_cpusets
  fi
}

remove_cgroups() {
  local mount controller
  for mount in $(cgroup_mounts); do
    [[ ! -d $mount/$NAME ]] || retry 20 find "$mount/$NAME" -depth -type d -delete
  done
  [[ -e $STATE/enabled-controllers ]] || return 0
  while read -r controller; do
    # Refused if something else has started to use it, and then it must stay.
    echo "-$controller" 2>/dev/null >$CGROUP_ROOT/cgroup.subtree_control || true
  done <"$STATE/enabled-controllers"
}
