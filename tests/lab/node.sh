#!/usr/bin/env bash
# Runs a command, as root, beside a container runtime in network, mount and PID namespaces of its own.
# There is no route out. Pods reach the command's servers at 10.88.0.1. Usage: node.sh IMAGE.tar COMMAND...
set -euo pipefail
for tool in unshare ip containerd ctr runc buildah busybox /usr/lib/cni/bridge; do
  command -v "$tool" >/dev/null || { echo "$tool is missing: run tests/install-tools.sh all" >&2; exit 1; }
done
[ $$ = 1 ] || exec unshare --net --mount --pid --fork --kill-child --mount-proc "$0" "$@"
image=$(realpath "$1")
shift

mount --make-rshared /
for private in /run /var/log /var/lib/kubelet /var/lib/cni; do
  mkdir -p "$private"
  mount -t tmpfs tmpfs "$private"
done
node=/run/node
mkdir -p $node/{cni,pause,sysctl}

ip link set lo up
ip link add br0 type bridge
ip addr add 10.88.0.1/24 dev br0
# The address of the `kubernetes` Service, so that no kube-proxy is needed.
ip addr add 10.96.0.1/32 dev br0
ip link set br0 up

# The kubelet insists on these machine-wide settings. It is shown copies, and so changes nothing.
while read -r setting value; do
  echo "$value" >"$node/sysctl/${setting##*/}"
  mount --bind "$node/sysctl/${setting##*/}" "/proc/sys/$setting"
done <<SETTINGS
kernel/keys/root_maxbytes 25000000
kernel/keys/root_maxkeys 1000000
kernel/panic 10
kernel/panic_on_oops 1
vm/overcommit_memory 1
vm/panic_on_oom 0
SETTINGS

cp "$(dirname "$0")/node/bridge.conflist" $node/cni/
containerd --config "$(dirname "$0")/node/containerd.toml" &>$node/containerd.log &

cp "$(command -v busybox)" $node/pause/
buildah=(buildah --root "$node/images" --runroot "$node/images-run" --storage-driver vfs)
"${buildah[@]}" build --quiet --file "$(dirname "$0")/node/pause.Containerfile" --tag localhost/pause:1 $node/pause >/dev/null
"${buildah[@]}" push --quiet localhost/pause:1 docker-archive:$node/pause.tar:localhost/pause:1
for archive in $node/pause.tar "$image"; do
  ctr --connect-timeout 60s --namespace k8s.io images import "$archive" >/dev/null
done

LAB_NODE=10.88.0.1 "$@"
