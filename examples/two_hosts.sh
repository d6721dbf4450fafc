#!/usr/bin/env bash
# Trains R-GAT, CPU-only, on two hosts with two processes each. The hosts are network namespaces, so
# this needs root and iproute2. Each is given its own partition and nothing else.
#
#   examples/two_hosts.sh FOLDER [DATASET [flags of khop train]]
#
# Without a dataset it generates a synthetic one with IGBH's schema and 19 classes.
set -euo pipefail
work=$(realpath -m "$1") dataset=${2:-$work/synthetic} examples=$(dirname "$(realpath "$0")")
flags=("${@:3}")
if [[ $# -lt 2 ]]; then
  PYTHONPATH=$examples python -c 'import sys, synthetic; synthetic.academic(20000, 19).save(sys.argv[1])' "$dataset"
  flags=(--hidden 64 --fanouts 5,5 --batch-size 128 --epochs 3)
fi
khop partition "$dataset" --parts 2 --out "$work/parts"

host=khop$$- launchers=()
clean_up() {
  kill "${launchers[@]}" 2>/dev/null || true
  for n in 0 1; do ip netns delete "$host$n" 2>/dev/null || true; done
}
trap clean_up EXIT
for n in 0 1; do ip netns add "$host$n"; done
ip link add link0 netns "${host}0" type veth peer name link0 netns "${host}1"

for n in 0 1; do
  ip -n "$host$n" address add "10.77.0.$((n + 1))/24" dev link0
  ip -n "$host$n" link set link0 up
  ip -n "$host$n" link set lo up
  rm -rf "$work/host$n/parts" && mkdir -p "$work/host$n/parts"
  cp -r "$work/parts/partitions.json" "$work/parts/part$n" "$work/host$n/parts"
  GLOO_SOCKET_IFNAME=link0 ip netns exec "$host$n" \
    torchrun --nnodes 2 --node-rank $n --nproc-per-node 2 --max-restarts 3 \
    --master-addr 10.77.0.1 --master-port 29500 \
    -m khop.cli train "$work/host$n/parts" --out "$work/host$n/run" --model rgat "${flags[@]}" &
  launchers+=($!)
done
for launcher in "${launchers[@]}"; do wait "$launcher"; done
launchers=()
