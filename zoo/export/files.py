"""Writes a trained model as a `torch.export` or ONNX file, which is checked before it is kept."""

import io
import json
import logging
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import NotRequired, TypeAlias, TypedDict

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram

from datamodules.core.spec import GraphSpec
from datamodules.errors import UsageError
from zoo.export.traceable import Traceable, TraceableWithEdgeFeatures
from zoo.module import GraphModule
from zoo.outputs.destinations import check_output
from zoo.shapes import shape_of
from zoo.storage.atomic import replacing
from zoo.tasks import Task

FORMAT_VERSION = 1
#: The name of the description among ONNX's metadata, or a .pt2 file's extra files.
DESCRIPTION = "zoo.json"
#: The nodes and edges of the graphs that a file is checked on. None has the traced size.
CHECKED_SIZES = ((1, 0), (6, 0), (2, 1), (30, 200), (300, 500))
_TRACED_SIZE = (11, 37)
_TOLERANCE = 1e-3

Inputs: TypeAlias = dict[str, Tensor]


class Description(TypedDict):
    """What an exported file says about itself. `inputs` and `output` give each tensor's form."""

    format_version: int
    model: str
    task: str
    inputs: dict[str, str]
    output: dict[str, str]
    class_names: list[str] | None
    targets: NotRequired[Sequence[object]]
    direction: str
    scaling: str
    preprocessing: Mapping[str, object]


def check_destination(path: Path) -> None:
    check_output(path, (".pt2", ".onnx"))
    if path.suffix.lower() == ".onnx" and not all(map(find_spec, ("onnxscript", "onnxruntime"))):
        raise UsageError("ONNX export needs an extra: pip install 'gnn-zoo[onnx]'.")


def export(model: GraphModule, path: str | Path) -> Description:
    """Write `model` to a .pt2 or .onnx file, and return the description that the file holds."""
    path, name, spec = Path(path), type(model).__name__, model.spec
    check_destination(path)
    try:
        model.check_is_function()
    except UsageError as error:
        raise UsageError(f"The model cannot be exported. {error}") from None
    assert spec is not None
    if not model.encoder.needs.edge_features:
        spec = replace(spec, num_edge_features=0)
    description = _describe(name, spec, model.task, model.encoder.out_width)
    write = _write_onnx if path.suffix.lower() == ".onnx" else _write_pt2
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as temporary:
        temporary.touch()  # An unwritable folder fails here, and is not blamed on the model.
        with _exporting(name):
            run = write(_trace(model, spec), json.dumps(description), temporary)
            graphs = [_random_graph(spec, *size) for size in CHECKED_SIZES]
            outputs = [run(inputs) for inputs in graphs]
        for inputs, output in zip(graphs, outputs, strict=True):
            _compare(model, inputs, output)
    return description


def _describe(name: str, spec: GraphSpec, task: Task, width: int) -> Description:
    inputs = {"x": f"float32 (nodes, {spec.num_features})", "edge_index": "int64 (2, edges)"}
    if spec.num_edge_features:
        inputs["edge_attr"] = f"float32 (edges, {spec.num_edge_features})"
    if spec.weighted:
        inputs["edge_weight"] = "float32 (edges,)"
    output, shape = task.output
    shape = shape.replace("nodes", shape_of(spec).plain_rows)
    description: Description = {
        "format_version": FORMAT_VERSION,
        "model": name,
        "task": spec.task,
        "inputs": inputs,
        "output": {output: f"float32 {shape.format(width=width)}"},
        "class_names": spec.class_names if task.wants.classes else None,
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
            f"in this format ({type(error).__name__}: {cause}). Use `zoo predict` or `zoo.load`."
        ) from error
    finally:
        logging.disable(disabled)


def _trace(model: GraphModule, spec: GraphSpec) -> ExportedProgram:
    inputs = _random_graph(spec, *_TRACED_SIZE)
    axes = {"x": {0: Dim.DYNAMIC}, "edge_index": {1: Dim.AUTO}}
    shapes = {name: axes.get(name, {0: Dim.AUTO}) for name in inputs}
    module = (TraceableWithEdgeFeatures if spec.num_edge_features else Traceable)(model)
    return torch.export.export(module, tuple(inputs.values()), dynamic_shapes=shapes)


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
    axes = {"x": {0: "nodes"}, "edge_index": {1: "edges"}}
    converted = torch.onnx.export(
        program,
        output_names=list(described["output"]),
        dynamic_shapes=tuple(axes.get(name, {0: "edges"}) for name in described["inputs"]),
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


def _random_graph(spec: GraphSpec, nodes: int, edges: int) -> Inputs:
    """Dense ones have self-loops and repeated edges, and sparse ones isolated nodes."""
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(nodes, spec.num_features, generator=generator)
    # Wide features are bags of words. Filling them would saturate the outputs and hide errors.
    x *= torch.rand(x.shape, generator=generator) < 32 / spec.num_features
    x[2::7] = 0
    scaling = spec.scaling
    x = x * torch.tensor(scaling.get("std") or 1.0) + torch.tensor(scaling.get("mean") or 0.0)
    inputs = {"x": x, "edge_index": torch.randint(nodes, (2, edges), generator=generator)}
    if spec.num_edge_features:
        inputs["edge_attr"] = torch.randn(edges, spec.num_edge_features, generator=generator)
    if spec.weighted:
        inputs["edge_weight"] = 0.1 + 2 * torch.rand(edges, generator=generator)
    if spec.num_edge_features and (count := edges // 4):
        # Some edges are listed both ways with equal values, which an undirected graph counts once.
        inputs["edge_index"][:, -count:] = inputs["edge_index"][:, :count].flip(0)
        for name in inputs.keys() - {"x", "edge_index"}:
            inputs[name][-count:] = inputs[name][:count]
    return inputs


def _compare(model: GraphModule, inputs: Inputs, output: Tensor) -> None:
    from torch_geometric.data import Data

    from datamodules.sources.pyg.module import PyGDataset

    data = PyGDataset(Data(**inputs), accept_drift=True)
    with warnings.catch_warnings(action="ignore"):  # Random inputs are unlike those of training.
        expected = model.predict(data, probabilities=True).to(output.dtype)
    # A value near zero carries the rounding of the larger terms that cancelled in it.
    typical = float(expected.abs().nan_to_num(posinf=0).mean())
    if output.shape != expected.shape or not torch.allclose(
        output, expected, rtol=_TOLERANCE, atol=_TOLERANCE * typical
    ):
        raise UsageError(
            f"This {type(model).__name__} cannot be exported: on a graph of {len(inputs['x'])} "
            "nodes the file's outputs differ from the checkpoint's, so it was not kept. "
            "Use `zoo predict` or `zoo.load`."
        )
