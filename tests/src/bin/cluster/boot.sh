# A node's first process, in namespaces of its own and in the node's folder. The fences come first:
# a kubelet would otherwise set the machine's sysctls and rearrange its cgroups.
set -eu
hostname "$NODE"

# Whatever is written outside the node's folder either lands in it or is refused.
mount -t tmpfs tmpfs /run
for dir in /var/lib /var/log; do
    mkdir -p "upper$dir" "work$dir"
    mount -t overlay overlay -o "lowerdir=$dir,upperdir=$PWD/upper$dir,workdir=$PWD/work$dir" "$dir"
done
mount -o remount,bind,ro /
export HOME=/run TMPDIR=/run XDG_RUNTIME_DIR=/run

# Only the sysctls under net belong to the node. For the others that it insists on, the kubelet
# reads plain files.
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
pretend() {
    file=$(mktemp)
    echo "$2" >"$file"
    mount --bind "$file" "/proc/sys/$1"
}
pretend vm/overcommit_memory 1
pretend vm/panic_on_oom 0
pretend kernel/panic 10
pretend kernel/panic_on_oops 1
pretend kernel/keys/root_maxkeys 1000000
pretend kernel/keys/root_maxbytes 25000000
# Kubernetes knows a reboot by this.
boot_id=$(cat /proc/sys/kernel/random/uuid)
pretend kernel/random/boot_id "$boot_id"

# Mounted anew, each hierarchy has the node's cgroup for its root. The machine's mounts go first,
# since the kubelet would find them in the mount table even if they were covered.
umount --lazy /sys
mount -t sysfs sysfs /sys
mount -o remount,bind,ro /sys
mount -t bpf bpf /sys/fs/bpf
mount -t tmpfs tmpfs /sys/fs/cgroup
mount --all --fstab cgroups.fstab
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then
    # In version 2, a cgroup hands its controllers down only once it has no processes.
    mkdir /sys/fs/cgroup/init
    echo 1 >/sys/fs/cgroup/init/cgroup.procs
fi
mount --make-rshared /

containerd --config containerd.toml >>containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
    kill -0 $!
    sleep 0.1
done
export CONTAINERD_NAMESPACE=k8s.io
while read -r archive; do
    ctr images import "$archive"
done <archives
ctr images tag --force "$IMAGE" "${IMAGE%:*}:$NEXT_TAG"

kubelet --config kubelet.json --kubeconfig "$KUBECONFIG" --node-ip "$ADDRESS" \
    --root-dir "$PWD/kubelet" --cert-dir "$PWD/kubelet" >>kubelet.log 2>&1 &
kubelet=$!
# The zeros keep it from tuning conntrack, some of whose settings are the whole machine's.
kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --oom-score-adj 0 \
    --conntrack-max-per-core 0 --conntrack-tcp-timeout-established 0 \
    --conntrack-tcp-timeout-close-wait 0 >>kube-proxy.log 2>&1 &
bird -d -c bird.conf -s /run/bird.ctl >>bird.log 2>&1 &

# PureLB's agent is a pod, so it cannot start before the kubelet has.
until kubectl get "node/$NODE" --ignore-not-found --output json | grep -q "$boot_id"; do
    kill -0 "$kubelet"
    sleep 1
done
sh announce.sh >>announce.log 2>&1 &
wait "$kubelet"
