#!/usr/bin/env bash
# The paper's training on all GPUs of one host, in an environment with `pip install ".[cuda12]"`.
# Usage: launch/gpu_host.sh SCENES WORKDIR [--config.key=value ...]
set -euo pipefail

exec python -m reen_jax.main --config="configs/joint.py:${PRESET:-paper}" \
  --config.scenes="${1?give the scenes folder}" --workdir="${2?give the workdir}" "${@:3}"
