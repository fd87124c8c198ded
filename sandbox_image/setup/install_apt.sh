# Installs the packages of a runtime's `apt` list, which are the arguments.
set -eu

# Without this option an unreachable mirror is only a warning, and then looks like a wrong name.
apt-get update -o APT::Update::Error-Mode=any
mkdir -p /usr/share/man/man1  # Slim images lack it, and Java's packages fail without it.
apt-get install --yes --no-install-recommends -- "$@"
apt-get clean
rm -rf /var/lib/apt/lists/*
