#!/usr/bin/env bash
# The paper's training with one process per node. SCENES and WORKDIR must be on a shared file system.
# Usage: sbatch [--nodes=N --gpus-per-node=G] launch/slurm.sh SCENES WORKDIR [--config.key=value ...]
#SBATCH --job-name=reen_jax
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=2
#SBATCH --cpus-per-task=8
#SBATCH --requeue
set -euo pipefail

flags=(--config.scenes="${1?give the scenes folder}" --workdir="${2?give the workdir}" "${@:3}")
if [ -z "${COORDINATOR:-}" ]; then
  # The data is made first, so that no process waits hours for it at a barrier.
  python -m reen_jax.main --config="configs/generate.py:${PRESET:-paper}" "${flags[@]}"
  mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
  export COORDINATOR="${nodes[0]}:${PORT:-29500}"
  exec srun bash launch/slurm.sh "$@"
fi
exec python -m reen_jax.main --config="configs/joint.py:${PRESET:-paper}" "${flags[@]}" \
  --config.distributed.coordinator="$COORDINATOR" \
  --config.distributed.processes="$SLURM_NTASKS" --config.distributed.process="$SLURM_PROCID"
