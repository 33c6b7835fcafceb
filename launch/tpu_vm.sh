#!/usr/bin/env bash
# The paper's training on a TPU VM. Run it in the checkout on the VM.
# On a slice of several hosts, run it on each with COORDINATOR=HOST:PORT (of host 0), PROCESSES and PROCESS
# set, and with SCENES and WORKDIR on a shared file system.
# Usage: launch/tpu_vm.sh SCENES WORKDIR [--config.key=value ...]
set -euo pipefail

python3 -m venv .venv
.venv/bin/pip install --quiet --editable ".[tpu]"
exec .venv/bin/python -m reen_jax.main --config="configs/joint.py:${PRESET:-paper}" \
  --config.scenes="${1?give the scenes folder}" --workdir="${2?give the workdir}" \
  --config.distributed.coordinator="${COORDINATOR:-}" \
  --config.distributed.processes="${PROCESSES:-1}" --config.distributed.process="${PROCESS:-0}" "${@:3}"
