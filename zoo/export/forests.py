"""LightGBM's trees as ONNX's own operator, through onnxmltools."""

import re
from collections import defaultdict
from functools import partial
from typing import Any

import lightgbm
import torch
from torch import Tensor, nn

from zoo.models.trees import Forest


def forests_of(encoder: nn.Module) -> list[Forest]:
    return [part for part in encoder.modules() if isinstance(part, Forest)]


def make_traceable(forest: Forest) -> None:
    """From now on its scores exist only in a trace, so it must be a copy."""
    vars(forest)["scores"] = partial(_scores, forest, _attributes(forest))
    forest.groves = {}


def _scores(forest: Forest, attributes: dict[str, Any], table: Tensor) -> Tensor:
    if not attributes:
        return forest.offset.expand(table.shape[0], -1)
    shape = (table.shape[0], len(forest.basis))
    name = "ai.onnx.ml::TreeEnsembleRegressor"
    leaves = torch.onnx.ops.symbolic(
        name, [table], attributes, dtype=torch.float32, shape=shape, version=3
    )
    return forest.offset + leaves @ forest.basis


def _attributes(forest: Forest) -> dict[str, Any]:
    """Those of one operator that holds all groves."""
    from onnx.helper import get_attribute_value
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    inputs = [("table", FloatTensorType([None, forest.aggregates.width]))]
    outputs, planted = len(forest.basis), 0
    found: dict[str, Any] = defaultdict(list)
    for text in forest.groves:
        # The converter knows no loss of ours, so it gets the trees as those of one amount.
        single = "num_class=1\nnum_tree_per_iteration=1\nobjective=regression"
        text = re.sub(r"num_class=\d+\nnum_tree_per_iteration=\d+", single, text, count=1)
        grove = lightgbm.Booster(model_str=text)
        grove.params["objective"] = "regression"
        nodes = convert_lightgbm(grove, initial_types=inputs).graph.node
        (operator,) = (node for node in nodes if node.op_type == "TreeEnsembleRegressor")
        for attribute in operator.attribute:
            name, values = attribute.name, get_attribute_value(attribute)
            if name.endswith("treeids"):
                found[name] += [planted + tree for tree in values]
            elif name.startswith(("nodes_", "target_")):
                found[name] += [each.decode() if name == "nodes_modes" else each for each in values]
        planted += grove.num_trees()
    if not found:
        return {}
    return {
        **found,
        "n_targets": outputs,
        "target_ids": [t % outputs for t in found["target_treeids"]],
    }
