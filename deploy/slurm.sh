#!/bin/bash
# Runs one fairscale-ray command on a Ray cluster of this job's nodes. See docs/cluster.md.
#   sbatch deploy/slurm.sh run study.yaml --out /shared/results
# Activate the environment first. sbatch's own options override these.
#SBATCH --job-name=fairscale-ray
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=32
#SBATCH --gpus-per-node=4
#SBATCH --mem=0
#SBATCH --time=12:00:00
#SBATCH --requeue
set -euo pipefail

# Without this file, a Ray head asks the cloud metadata addresses where it is.
[ -e ~/ray_bootstrap_config.yaml ] || echo '{}' > ~/ray_bootstrap_config.yaml
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled
# Other users can reach these nodes' ports.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN

mapfile -t nodes < <(scontrol show hostnames "$SLURM_JOB_NODELIST")
port=$((20000 + SLURM_JOB_ID % 10000))  # above Ray's own worker ports
own=(--num-cpus="$SLURM_CPUS_PER_TASK" --disable-usage-stats --block)
trap 'kill $(jobs -p) 2> /dev/null; wait' EXIT

start() {
    srun --overlap --nodes=1 --ntasks=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" --nodelist="$1" \
        ray start "${own[@]}" "${@:2}" &
}

await() {
    python - "$1" <<'WAIT' &
import sys, time
import ray

deadline = time.monotonic() + 600
while time.monotonic() < deadline:
    try:
        ray.init(ignore_reinit_error=True, logging_level="ERROR")
        if sum(node["Alive"] for node in ray.nodes()) >= int(sys.argv[1]):
            sys.exit()
    except (ConnectionError, RuntimeError):
        pass
    time.sleep(2)
sys.exit("Ray did not start on every node in ten minutes. This job's output has their messages.")
WAIT
    wait -n  # for that, or for a node that failed to start
}

start "${nodes[0]}" --head --port="$port" --dashboard-host=127.0.0.1
export RAY_ADDRESS="${nodes[0]}:$port"
await 1
for node in "${nodes[@]:1}"; do
    start "$node" --address="$RAY_ADDRESS"
done
await "${#nodes[@]}"
fairscale-ray "$@"
