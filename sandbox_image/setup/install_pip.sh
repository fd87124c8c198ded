# Installs the packages of a runtime's `pip` list, which are the arguments.
set -eu

# As variables, because a pip that is too old for these options would refuse them as flags.
export PIP_BREAK_SYSTEM_PACKAGES=1 PIP_ROOT_USER_ACTION=ignore
python3 -m pip install --no-cache-dir --disable-pip-version-check --no-input -- "$@"
