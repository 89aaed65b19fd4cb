"""Writes a trained model as a `torch.export` or ONNX file, which is checked before it is kept."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, NotRequired, TypedDict

import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from datamodules.errors import UsageError
from zoo.export.forests import forests_of
from zoo.export.lookups import Outputs, Scores, is_tied, needs_data, spreaders_of
from zoo.export.traceable import Traceable
from zoo.export.trials import Inputs, predictions_for, random_graph
from zoo.models.recommender import Recommender
from zoo.module import GraphModule
from zoo.outputs.destinations import check_output
from zoo.predictor import Predictor
from zoo.storage.atomic import replacing

FORMAT_VERSION = 1
#: The name of the description among ONNX's metadata, or a .pt2 file's extra files.
DESCRIPTION = "zoo.json"
#: The nodes and edges of the graphs that a file is checked on. None has the traced size.
CHECKED_SIZES = ((1, 0), (6, 0), (2, 1), (30, 200), (300, 500))
_TRACED_SIZE = (11, 37)
_TOLERANCE = 1e-3
#: An ONNX file ends at 2 GB.
MAX_TABLE_VALUES = 400_000_000
#: The axes of each input that may have any length.
_AXES: dict[str, dict[int, str]] = {
    "x": {0: "nodes"},
    "edge_index": {1: "edges"},
    "edge_attr": {0: "edges"},
    "edge_weight": {0: "edges"},
    "labelled": {0: "nodes"},
    "graph_features": {},
    "fingerprints": {},
} | {name: {0: name} for name in ("nodes", "pairs", "triples")}


class Description(TypedDict):
    """What an exported file says about itself. `inputs` and `output` give each tensor's form."""

    format_version: int
    model: str
    task: str
    inputs: dict[str, str]
    output: dict[str, str]
    class_names: list[str] | None
    targets: NotRequired[Sequence[object]]
    node_ids: NotRequired[list[str | int]]
    labelled_ids: NotRequired[list[str | int | None]]
    relation_names: NotRequired[list[str] | None]
    direction: str
    scaling: str
    preprocessing: Mapping[str, object]


def check_destination(path: Path) -> None:
    check_output(path, (".pt2", ".onnx"))
    needed = ("onnxscript", "onnxruntime", "onnxmltools")
    if path.suffix.lower() == ".onnx" and not all(map(find_spec, needed)):
        raise UsageError("ONNX export needs an extra: pip install 'gnn-zoo[onnx]'.")


def export(model: GraphModule, path: str | Path, data: object = None) -> Description:
    """Write `model` to a .pt2 or .onnx file, and return the description that the file holds.

    Args:
        data: The graph of a model that has weights or labels for its nodes.
    """
    path, name = Path(path), type(model).__name__
    check_destination(path)
    is_onnx = path.suffix.lower() == ".onnx"
    if why := _why_not(model, is_onnx):
        raise UsageError(f"This {name} cannot be exported. It {why}")
    if not needs_data(model):
        plan = _of_any_graph(model)
    elif data is None:
        raise UsageError(f"This {name} knows the nodes of one graph. Give that as `data`.")
    else:
        predictor = data if isinstance(data, Predictor) else Predictor.of(model, data)
        plan = _of_nodes(model, predictor) if is_tied(model) else _with_labels(model, predictor)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.touch()  # An unwritable folder fails here, and is not blamed on the model.
        with _exporting(name):
            write, about = _write_onnx if is_onnx else _write_pt2, json.dumps(plan.description)
            run = write(_trace(plan.module, plan.traced), about, temporary)
            outputs = [run(inputs) for inputs in plan.checked]
        for inputs, output in zip(plan.checked, outputs, strict=True):
            _compare(name, output, plan.expected(inputs))
    return plan.description


def _why_not(model: GraphModule, is_onnx: bool) -> str:
    if model.spec is None:
        return "has no weights yet. Fit it, or load a checkpoint."
    needs, tied = model.encoder.needs, is_tied(model)
    reads = {
        model.data_shape.needs_sampler: model.data_shape.needs_sampler,
        "the common neighbours of each pair": needs.common_neighbours,
        "users' histories": isinstance(model, Recommender),
        "the edges' types": needs.edge_types and not tied,
    }
    for what in filter(reads.get, reads):
        return f"reads {what}, which takes the zoo's sampler. Use `zoo serve`."
    if model.task.why_not_plain and not tied:
        return f"{model.task.why_not_plain}. Use `zoo serve`."
    if forests_of(model.encoder) and not (tied or is_onnx):
        return "holds trees, which torch has no operator for. Name an .onnx file."
    return ""


class _Plan(NamedTuple):
    """What to trace, the inputs to trace and to check it with, and what it must give for them."""

    module: nn.Module
    description: Description
    traced: Inputs
    checked: list[Inputs]
    expected: Callable[[Inputs], Tensor]


def _of_any_graph(model: GraphModule) -> _Plan:
    spec = model.task.spec
    if not model.encoder.needs.edge_features:
        spec = replace(spec, num_edge_features=0)
    sizes = _TRACED_SIZE, *CHECKED_SIZES
    traced, *checked = (random_graph(spec, model.encoder, *size) for size in sizes)
    description = _describe(model, traced, model.data_shape.plain_rows)
    module = Traceable(model, list(traced))
    return _Plan(module, description, traced, checked, partial(predictions_for, model))


def _with_labels(model: GraphModule, predictor: Predictor) -> _Plan:
    plan, spreader = _of_any_graph(model), spreaders_of(predictor.model.encoder)[0]
    ids = dict(zip(spreader.rows[:-1].tolist(), _ids(predictor), strict=True))
    plan.description["labelled_ids"] = list(map(ids.get, range(len(spreader.known["seeds"]))))
    return plan


def _ids(predictor: Predictor) -> list[str | int]:
    rows = predictor.data.dataset.rows
    return (rows.own_ids if rows.ids is None else rows.ids).to_pylist()


def _of_nodes(model: GraphModule, predictor: Predictor) -> _Plan:
    table, decoder = predictor.predict(probabilities=True), getattr(model.task, "decoder", None)
    if table.numel() > MAX_TABLE_VALUES:
        raise UsageError(
            f"A file holds at most {MAX_TABLE_VALUES:,} values for the nodes, and not "
            f"{table.numel():,}. Use `zoo embed` or `zoo serve`."
        )
    module = Scores(table, decoder) if decoder and model.task.why_not_plain else Outputs(table)
    traced, *checked = (module.example(count) for count, _ in (_TRACED_SIZE, *CHECKED_SIZES))
    description = _describe(model, traced, "nodes")
    description["node_ids"] = _ids(predictor)
    if isinstance(module, Scores):
        description["output"] = {"scores": f"float32 ({module.takes[0]},)"}
        description["relation_names"] = predictor.data.spec.relation_names
    return _Plan(module, description, traced, checked, lambda inputs: module(*inputs.values()))


def _describe(model: GraphModule, inputs: Inputs, rows: str) -> Description:
    spec = model.task.spec
    forms = {}
    for name, value in inputs.items():
        axes = [_AXES[name].get(axis, str(size)) for axis, size in enumerate(value.shape)]
        kind = str(value.dtype).removeprefix("torch.")
        forms[name] = f"{kind} ({', '.join(axes)}{',' * (value.ndim == 1)})"
    output, shape = model.task.output
    shape = shape.replace("nodes", rows).format(width=model.encoder.out_width)
    description: Description = {
        "format_version": FORMAT_VERSION,
        "model": type(model).__name__,
        "task": spec.task,
        "inputs": forms,
        "output": {output: f"float32 {shape}"},
        "class_names": spec.class_names if model.task.wants.classes else None,
        "direction": spec.direction,
        "scaling": spec.scaling["method"],
        "preprocessing": spec.preprocessing,
    }
    if spec.targets:
        description["targets"] = spec.targets
    return description


@contextmanager
def _exporting(name: str) -> Iterator[None]:
    """Hides the exporters' chatter, and words their many kinds of failure as one."""
    disabled = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except (OSError, UsageError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:160]
        raise UsageError(
            f"This {name} cannot be exported: one of its steps does not work for every graph size "
            f"in this format ({type(error).__name__}: {cause}). Use `zoo serve` or `zoo.load`."
        ) from error
    finally:
        logging.disable(disabled)


def _trace(module: nn.Module, inputs: Inputs) -> ExportedProgram:
    shapes = tuple(
        dict.fromkeys(_AXES[name], Dim.DYNAMIC if name == "x" else Dim.AUTO) for name in inputs
    )
    return torch.export.export(module, tuple(inputs.values()), dynamic_shapes=(shapes,))


def _write_pt2(program: ExportedProgram, about: str, path: Path) -> Callable[[Inputs], Tensor]:
    # A write that fails inside torch's archive writer aborts the process, so it gets no file.
    archive = io.BytesIO()
    torch.export.save(program, archive, extra_files={DESCRIPTION: about})
    path.write_bytes(archive.getbuffer())
    with path.open("rb") as file:
        module = torch.export.load(file).module()
    return lambda inputs: module(*inputs.values())


def _write_onnx(program: ExportedProgram, about: str, path: Path) -> Callable[[Inputs], Tensor]:
    import onnxruntime

    described = json.loads(about)
    converted = torch.onnx.export(
        program,
        input_names=list(described["inputs"]),
        output_names=list(described["output"]),
        dynamic_shapes=(tuple(_AXES[name] for name in described["inputs"]),),
        verbose=False,
    )
    assert converted is not None
    converted.model.metadata_props[DESCRIPTION] = about
    path.write_bytes(converted.model_proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # Its failures arrive as exceptions too.
    session = onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])

    def run(inputs: Inputs) -> Tensor:
        (output,) = session.run(None, {name: value.numpy() for name, value in inputs.items()})
        return torch.from_numpy(output)

    return run


def _compare(name: str, output: Tensor, expected: Tensor) -> None:
    expected = expected.to(output.dtype)
    # A value near zero carries the rounding of the larger terms that cancelled in it.
    typical = float(expected.abs().nan_to_num(posinf=0).mean())
    if output.shape != expected.shape or not torch.allclose(
        output, expected, rtol=_TOLERANCE, atol=_TOLERANCE * typical
    ):
        raise UsageError(
            f"This {name} cannot be exported: on a test input the file's outputs differ from the "
            "checkpoint's, so it was not kept. Use `zoo serve` or `zoo.load`."
        )
