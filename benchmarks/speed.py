"""Prints the tables of docs/speed.md. Run `python -m benchmarks.speed` on an idle machine."""

import argparse
import platform
import warnings

import torch
import torch_geometric

from benchmarks import epochs, peers, sampling, scale, steps

PARTS = ("steps", "bf16", "epoch", "sampling", "scale", "cuda-graphs")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--device", type=torch.device, default="cpu", help="for the training steps")
    parser.add_argument("--seconds", type=float, default=1.0, help="per side of each step case")
    parser.add_argument("--threads", type=int, nargs="+", help="repeat the steps with each")
    parser.add_argument("--pyg-lib", metavar="PYTHON", help="a Python that has pyg-lib")
    args = parser.parse_args()
    warnings.filterwarnings("ignore", "Sparse")
    print(
        f"{platform.machine()} {args.device}, {torch.get_num_threads()} threads, "
        f"torch {torch.__version__}, PyG {torch_geometric.__version__}"
    )
    if len(peers.libraries(args.device)) < 2:
        print("DGL is not compared: it needs the CPU and `pip install --no-deps dgl==1.1.3`.")
    if "steps" in args.only:
        default = torch.get_num_threads()
        for count in args.threads or [default]:
            torch.set_num_threads(count)
            steps.compare(args.device, args.seconds)
        torch.set_num_threads(default)
    if "bf16" in args.only and args.device.type == "cpu":
        steps.compare(args.device, args.seconds, half=True)
    if "epoch" in args.only:
        epochs.compare()
    if "sampling" in args.only:
        if args.pyg_lib:
            sampling.compare(args.pyg_lib)
        else:
            print("\nSampling is skipped: it needs --pyg-lib.")
    if "scale" in args.only:
        scale.compare()
    if "cuda-graphs" in args.only:
        if args.device.type == "cuda":
            steps.cuda_graphs(args.device, args.seconds)
        else:
            print("\nCUDA graphs are skipped: they need --device cuda.")


if __name__ == "__main__":
    main()
