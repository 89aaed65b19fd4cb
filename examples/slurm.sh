#!/bin/bash
# Two machines of four GPUs: sbatch examples/slurm.sh. It has not been run on a cluster.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=TERM@120
#SBATCH --requeue
set -euo pipefail

# Every machine must see this folder. A job that SLURM requeues keeps its id, and so resumes.
run="runs/job-$SLURM_JOB_ID"

if [ -f "$run/last.ckpt" ]; then
    srun zoo fit --ckpt_path "$run"
else
    srun zoo fit --recipe devices/multi-node --run_dir "$run" \
        --model GraphSAGE --data Synthetic --data.num_nodes 10000000 --data.num_edges 100000000
fi
