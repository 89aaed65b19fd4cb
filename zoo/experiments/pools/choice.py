"""The pool that `--devices`, `--workers` and `--cluster` ask for."""

from collections.abc import Sequence
from importlib.util import find_spec
from typing import Any

from datamodules.errors import UsageError
from zoo.experiments.pools.local import Processes, places
from zoo.experiments.pools.pool import Pool


def pool_for(devices: Sequence[str] | int | None, workers: int | None, cluster: Any) -> Pool:
    if cluster is None:
        chosen = places(devices, workers)
        return Processes(chosen) if len(chosen) > 1 else Pool(chosen[0])
    if devices is not None or workers is not None:
        raise UsageError(
            "--workers and --devices are for this machine, and each worker of a --cluster takes "
            "one device of its own. Leave them out."
        )
    if find_spec("distributed") is None:
        raise UsageError("--cluster needs Dask. Install it with: pip install 'gnn-zoo[cluster]'")
    from zoo.experiments.pools.cluster import Cluster

    return Cluster(cluster)
