#!/bin/busybox sh
# The guest's first process. It runs each line from the second serial port, and answers with what
# the line printed and its status.
/bin/busybox --install -s /bin
mkdir -p /proc /sys /dev
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs dev /dev
mount -t bpf bpf /sys/fs/bpf
for module in /modules/*/*; do insmod "$module" || exit; done
# The module makes one as it loads.
echo -bond0 >/sys/class/net/bonding_masters

# This shell prefers its own ip and tc to any on the PATH, but not to a function.
debian() {
    libraries=/debian/lib/x86_64-linux-gnu
    $libraries/ld-linux-x86-64.so.2 --library-path $libraries:/debian/usr/lib/x86_64-linux-gnu "$@"
}
ip() { debian /debian/bin/ip "$@"; }
tc() { debian /debian/sbin/tc "$@"; }
ethtool() { debian /debian/sbin/ethtool "$@"; }

exec <>/dev/ttyS1 >&0 2>&0
stty raw -echo
echo "status: 0"
# Both in subshells, since a SIGCHLD makes `read` forget the start of its line, and `printf` fail.
while line=$(read -r line && printf %s "$line"); do
    eval "$line" </dev/null
    (printf '\nstatus: %s\n' $?)
done
