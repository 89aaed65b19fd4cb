"""`zoo.test`."""

import os
from typing import Any

from zoo.api.keywords import checkpoint_flags, output_file
from zoo.config.python_messages import in_python
from zoo.config.unknown_flags import offering
from zoo.runs.library_noise import without_noise
from zoo.runs.scoring import show_scores
from zoo.storage.records import Metrics


@in_python()
@offering("output")
@without_noise()
def test(
    ckpt_path: str | os.PathLike,
    data: Any = None,
    *,
    output: str | os.PathLike | None = None,
    safe: bool = True,
    **settings: Any,
) -> Metrics:
    """A checkpoint's scores on the test split, by names such as `test/acc`, as `zoo test` shows.

    Args:
        ckpt_path: A checkpoint, a run folder, or what `zoo.fit` returned.
        data: Other data, as for `zoo.predict`.
        output: A .json file to write as well, laid out like result.json.
        safe: Refuse someone else's checkpoint if it names any class but the registered ones.
        settings: Any other flag of `zoo test`, such as `trainer={"accelerator": "cpu"}`.
    """
    flags = checkpoint_flags(ckpt_path, data, safe=safe, **settings)
    return show_scores(flags, "test", output_file(output))
