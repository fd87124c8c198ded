# shellcheck shell=sh
# Installs what the service image needs, except sandpool itself. pyproject.toml and constraints.txt
# lie beside this script. What is there already is not fetched again, which build.py relies on.
set -eu
cd "$(dirname "$0")"

# Redis is for `sandpool up`.
if ! command -v redis-server || ! command -v tini; then
  apt-get update --error-on=any
  DEBIAN_FRONTEND=noninteractive apt-get install --yes --no-install-recommends redis-server tini
  apt-get clean
  rm -rf /var/lib/apt/lists/*
fi

if ! id sandpool 2>/dev/null; then
  groupadd --gid 10001 sandpool
  useradd --uid 10001 --gid 10001 --home-dir /var/lib/sandpool --shell /usr/sbin/nologin sandpool
  # A new Docker volume takes the owner of the folder that it covers.
  install -d -m 700 -o sandpool -g sandpool /var/lib/sandpool /var/lib/sandpool/blobs
fi

if [ ! -d /opt/venv ]; then
  python3 -m venv /opt/venv
  # The slim images have no bytecode, and on a read-only root every start would compile again.
  python3 -m compileall -q -x '/(test|tests|site-packages)/' \
    "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
fi

python3 - >requirements.txt <<'PYTHON'
import tomllib

with open("pyproject.toml", "rb") as file:
    tables = tomllib.load(file)
project = tables["project"]
print(*tables["build-system"]["requires"], sep="\n")
extras = project["optional-dependencies"]
print(*project["dependencies"], *extras["kubernetes"], *extras["s3"], sep="\n")
PYTHON
/opt/venv/bin/pip install --no-cache-dir --disable-pip-version-check --no-input \
  --requirement requirements.txt --constraint constraints.txt

rm -r "$PWD"
