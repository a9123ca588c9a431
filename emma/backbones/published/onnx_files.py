"""Opening an ONNX file with the weights beside it, and what its graph says of itself."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from emma.backbones.published.libraries import library
from emma.errors import BackboneError
from emma.hashing import hash_bytes

_SCALED_BY_BATCH = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


@dataclass(frozen=True)
class Graph:
    initializer_hashes: list[str]
    other_hashes: list[str]
    """Of the other tensors that lie outside the file, such as those of Constant nodes and inner graphs."""
    parameters: int
    training_sign: str | None
    scales_by_batch: bool


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _nodes(inner)


def _trains(node: Any) -> bool:
    if node.op_type == "BatchNormalization":
        return len(node.output) > 1 or any(item.name == "training_mode" and item.i for item in node.attribute)
    # torch's newer exporter spells the statistics out, and notes which of its operators they came from.
    notes = (item.value for item in getattr(node, "metadata_props", ()))
    return any("_native_batch_norm_legit_functional" in note for note in notes)


def _without_links(path: Path, beside: set[str], scratch: Path) -> Path:
    """ONNX's libraries refuse weights behind a link, and the hub's cache keeps every file behind one."""
    names = [name for name in beside if not Path(name).is_absolute() and ".." not in Path(name).parts]
    files = [path.parent / name for name in names]
    if not any(file.is_symlink() or path.is_symlink() or file.stat().st_nlink > 1 for file in files):
        return path
    for name in (path.name, *names):
        (scratch / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path.parent / name, scratch / name)
    return scratch / path.name


def open_onnx(path: Path) -> tuple[Graph, Any]:
    """What the graph says, and a session that runs it on one thread of the CPU."""
    onnx, runtime = library("onnx"), library("onnxruntime")
    helper, options = onnx.external_data_helper, runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        outside = list(filter(helper.uses_external_data, helper._get_all_tensors(model)))
        beside = {helper.ExternalDataInfo(tensor).location for tensor in outside}
        weights = list(model.graph.initializer)
        with tempfile.TemporaryDirectory() as scratch:
            plain = _without_links(path, beside, Path(scratch))
            onnx.load_external_data_for_model(model, str(plain.parent))
            session = runtime.InferenceSession(plain, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise BackboneError(f"{path} is not an ONNX file that can be run: {error}") from error
    nodes = [node for part in (model.graph, *model.functions) for node in _nodes(part)]
    initializers = set(map(id, weights))
    graph = Graph(
        initializer_hashes=[hash_bytes(weight.raw_data) for weight in weights],
        other_hashes=[hash_bytes(tensor.raw_data) for tensor in outside if id(tensor) not in initializers],
        parameters=sum(int(np.prod(weight.dims)) for weight in weights),
        training_sign="its batch normalization uses each batch's statistics"
        if any(map(_trains, nodes))
        else None,
        scales_by_batch=any(node.op_type in _SCALED_BY_BATCH for node in nodes),
    )
    return graph, session
