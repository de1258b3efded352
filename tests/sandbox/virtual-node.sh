# shellcheck shell=bash
# A third node, under QEMU: Debian 13's kernel, cgroup v2, systemd, netem and kube-proxy's IPVS mode.
#
# It reads the host's programs over 9p, and its only link is to the sandbox's bridge.

VIRTUAL_NODE=3
DEBIAN_13=$TOOLS/debian-13

has_virtual_node() { [[ -n ${SANDBOX_VIRTUAL_NODE:-} ]]; }

fetch_virtual_node() {
  [[ $(uname -m) == x86_64 ]] || die "The third node needs an x86-64 machine."
  "$ROOT/scripts/tools" depmod ipset qemu-system-x86_64 systemctl
  # Debian 12's runc cannot be driven by this kernel's cgroups, and its `ip` does not know netkit.
  fetch_from_conda runc runc
  "$HERE/debian-packages" trixie "$DEBIAN_13" linux-image-amd64 iproute2 libc6 libbpf1
  compgen -G "$DEBIAN_13/usr/lib/modules/*/modules.dep" >/dev/null || depmod -b "$DEBIAN_13/usr" "$(kernel_release)"
}

kernel_release() { basename "$DEBIAN_13"/usr/lib/modules/*; }

# The files of the machine's root, which is in memory.
write_guest_root() {
  local guest=$1 folder
  mkdir -p "$guest"/{dev,etc/systemd/system,opt/node,proc,run,sys,tmp,usr,var/lib,var/log}
  for folder in bin lib lib64 sbin; do ln -s "usr/$folder" "$guest/$folder"; done
  cp -a /etc/{alternatives,group,ld.so.cache,passwd,protocols} "$guest/etc/"
  touch "$guest"/etc/{hosts,resolv.conf}
  openssl rand -hex 16 >"$guest/etc/machine-id"
  ln -s "$TOOLS/runc/bin/runc" "$guest/opt/node/"
  install /dev/stdin "$guest/opt/node/modprobe" <<SCRIPT
#!/bin/sh
exec /usr/sbin/modprobe -d "$DEBIAN_13/usr" "\$@"
SCRIPT
  install /dev/stdin "$guest/opt/node/newer-ip" <<SCRIPT
#!/bin/sh
libraries=$DEBIAN_13/usr/lib/x86_64-linux-gnu
exec "\$libraries/ld-linux-x86-64.so.2" --library-path "\$libraries" "$DEBIAN_13/usr/bin/ip" "\$@"
SCRIPT
  cat >"$guest/etc/systemd/system/node.service" <<UNIT
[Unit]
DefaultDependencies=no
[Service]
Environment=HOME=$HOME XDG_CACHE_HOME=${TOOLS%/*} PATH=/opt/node:/usr/bin
Environment=SANDBOX=${NAME#faultline-} SANDBOX_CNI=shapes
ExecStart=$SELF _virtual_node
StandardOutput=file:/dev/console
Delegate=yes
TasksMax=infinity
UNIT
}

# The first program loads the drivers for 9p, mounts the shared folders and starts systemd.
write_initramfs() { # FOLDER SHARED_FOLDER...
  local initramfs=$1 number module
  mkdir -p "$initramfs"/{modules,proc,root}
  copy_program "$(command -v busybox)" "$initramfs" bin/busybox
  write_guest_root "$initramfs/files"
  modprobe -d "$DEBIAN_13/usr" -S "$(kernel_release)" --show-depends -a virtio_pci virtio_net 9pnet_virtio 9p |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    nl -v 100 | while read -r number module; do busybox xzcat "$module" >"$initramfs/modules/$number.ko"; done
  install /dev/stdin "$initramfs/init" <<INIT
#!/bin/busybox sh
/bin/busybox --install -s /bin
mount -t proc proc /proc
for module in /modules/*; do insmod "\$module"; done
echo /opt/node/modprobe >/proc/sys/kernel/modprobe
mount -t tmpfs -o size=80% root /root && cp -a /files/. /root
number=0
for folder in ${*:2}; do
  mkdir -p "/root\$folder"
  [ "\$folder" = "$STATE" ] && cache=none || cache=loose
  mount -t 9p -o "trans=virtio,msize=512000,cache=\$cache" "shared\$((number++))" "/root\$folder"
done
exec switch_root /root /lib/systemd/systemd --unit=node.service
INIT
}

start_virtual_node() {
  local n=$VIRTUAL_NODE dir=$STATE/node$VIRTUAL_NODE shared=(/usr "$TOOLS" "$ROOT" "$STATE") options=() number access
  write_initramfs "$dir/initramfs" "${shared[@]}"
  (cd "$dir/initramfs" && find . | busybox cpio -o -H newc 2>/dev/null) >"$dir/initramfs.cpio"
  for number in "${!shared[@]}"; do
    [[ ${shared[number]} == "$STATE" ]] && access=off || access=on
    options+=(-virtfs "local,path=${shared[number]},mount_tag=shared$number,security_model=none,multidevs=remap,readonly=$access")
  done
  ip tuntap add "node$n" mode tap
  connect_node "$n"
  spawn "node$n" qemu-system-x86_64 -accel tcg -cpu max -m 2048 -smp 2 -nodefaults -display none -no-reboot -serial stdio \
    -nic "tap,ifname=node$n,script=no,downscript=no,model=virtio-net-pci" "${options[@]}" \
    -kernel "$DEBIAN_13"/boot/vmlinuz-* -initrd "$dir/initramfs.cpio" \
    -append 'console=ttyS0 loglevel=3 panic=-1 mitigations=off apparmor=0'
}

# Runs in the machine, as systemd's only service.
virtual_node() {
  local n=$VIRTUAL_NODE
  PATH=/opt/node:$PATH
  hostname "node$n"
  modprobe -a overlay tun br_netfilter nf_conntrack ip_vs ip_vs_rr ip_vs_wrr ip_vs_sh
  join_network "$n"
  write_node_configuration "$n" systemd
  start_runtime "$n"
  ctr -n k8s.io images import "$ROOT/target/image.tar"
  # The machine is slow, so only the daemon and the pods that name it run there.
  start_kubelet "$n" --register-with-taints emulated=true:NoSchedule
  start_kube_proxy "$n" --proxy-mode ipvs
  wait
}
