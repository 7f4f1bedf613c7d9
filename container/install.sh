#!/bin/sh
# Installs the checkout that holds this script into the given folder, by default /opt/berth.
set -eu
checkout=$(dirname "$0")/..
home=${1:-/opt/berth}

python3 -m venv --without-pip "$home"
# pip compiles the bytecode here, since on a read-only root it could never be kept.
python3 -m pip --python "$home/bin/python" install --quiet \
    --constraint "$checkout/requirements.lock" "$checkout"
