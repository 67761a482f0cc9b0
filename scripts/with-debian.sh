#!/bin/sh
# Runs a command with the brokers of a Debian release in place of the system's. Needs root.
# The release is installed under .tools, or in DEBIAN_ROOT if that is set.
# Usage: with-debian.sh trixie|sid redis-server|valkey-server COMMAND...
set -eu
release=$1 redis=$2
shift 2
root=${DEBIAN_ROOT:-$PWD/.tools/$release}
rabbitmq=/usr/lib/rabbitmq/bin/rabbitmq-server

if [ ! -x "$root$rabbitmq" ]; then
  packages=valkey-server,rabbitmq-server
  [ "$release" = sid ] || packages=redis-server,$packages
  echo "Installing $packages of Debian $release into $root"
  mkdir -p "$root"
  PATH="$PATH:/usr/sbin" debootstrap --variant=minbase --include="$packages" "$release" "$root" >/dev/null
fi
[ -e "$root/etc/hosts" ] || cp /etc/hosts "$root/etc/hosts"

# Prints the path of a script that runs the program inside the root. Its mounts are private to the
# broker's process, and go when it does. The rename lets several runs share a root.
wrap() {
  wrapper=$root/run-${1##*/}
  cat >"$wrapper.$$" <<WRAPPER
#!/bin/sh
exec unshare --mount sh -c 'for each in tmp dev proc; do mount --rbind "/\$each" "$root/\$each"; done
exec chroot "$root" env --chdir="\$PWD" "\$@"' sh $1 "\$@"
WRAPPER
  chmod +x "$wrapper.$$"
  mv "$wrapper.$$" "$wrapper"
  echo "$wrapper"
}
QUEUEDECK_REDIS_SERVER=$(wrap "/usr/bin/$redis")
QUEUEDECK_RABBITMQ_SERVER=$(wrap $rabbitmq)
export QUEUEDECK_REDIS_SERVER QUEUEDECK_RABBITMQ_SERVER
exec "$@"
