#!/usr/bin/env bash
# What CI cannot check: the CUDA tests, two ranks, and the speed. One GPU is enough.
# With DEVICE=cpu it rehearses the same steps without one.
set -euo pipefail
cd "$(dirname "$0")/.."
device=${DEVICE:-cuda} out=${1:-output/check_gpu}
mkdir -p "$out"

python -m pytest -q tests/ops tests/fusion tests/modeling/test_network.py
python -m pytest -q -k "$device" tests/modeling tests/training tests/inference

# NCCL refuses two ranks on one card, unless each believes that it has a host of its own.
export NCCL_SOCKET_IFNAME=lo NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1 NCCL_IB_DISABLE=1
run=$(mktemp -d "$out/two_ranks.XXXX") ranks=()
for rank in 0 1; do
  NCCL_HOSTID=host$rank RANK=$rank LOCAL_RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=29517 \
    python train_net.py --config-file cpu/demo.yaml MODEL.DEVICE "$device" SOLVER.MAX_ITER 10 \
    PANOPTIC_COMP.DATA.GENERATED_SCENES "[16, 4]" OUTPUT_DIR "$run" &
  ranks+=($!)
done
for rank in "${ranks[@]}"; do wait "$rank"; done

python benchmarks/speed.py --device "$device" --profile --json "$out/speed.json"
