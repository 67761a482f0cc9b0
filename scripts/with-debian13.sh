#!/bin/sh
# Runs a command with Debian 13's brokers in place of the system's. Needs root.
# Usage: with-debian13.sh redis-server|valkey-server COMMAND...
set -eu
root=${DEBIAN13_ROOT:-$PWD/.tools/debian13}
if [ ! -x "$root/usr/bin/valkey-server" ]; then
  echo "Installing Debian 13's Redis, Valkey and RabbitMQ into $root"
  mkdir -p "$root"
  PATH="$PATH:/usr/sbin" debootstrap --variant=minbase --include=redis-server,valkey-server,rabbitmq-server trixie "$root" >/dev/null
  cp /etc/hosts "$root/etc/hosts"
fi

# The mounts are private to the broker's process, and go when it does.
wrap() {
  cat >"$root/run-$1" <<WRAPPER
#!/bin/sh
exec unshare --mount sh -c 'for each in tmp dev proc; do mount --rbind "/\$each" "$root/\$each"; done
exec chroot "$root" env --chdir="\$PWD" "\$@"' sh $2 "\$@"
WRAPPER
  chmod +x "$root/run-$1"
}
wrap "$1" "/usr/bin/$1"
wrap rabbitmq /usr/lib/rabbitmq/bin/rabbitmq-server
export QUEUEDECK_REDIS_SERVER="$root/run-$1" QUEUEDECK_RABBITMQ_SERVER="$root/run-rabbitmq"
shift
exec "$@"
