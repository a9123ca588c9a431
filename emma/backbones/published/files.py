"""Networks that were saved whole: ONNX, `torch.export` and TorchScript."""

import io
import json
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from emma.backbones.features import UNNAMED
from emma.backbones.identity.fingerprint import Pinned
from emma.backbones.inputs.layouts import Input, Shape, declared_by, stated_input, unusual_axes
from emma.backbones.published.libraries import library
from emma.errors import BackboneError, UsageError
from emma.hashing import hash_bytes, hash_file, hash_parts

_MEMBERS = {
    "constants.pkl": ".ts",
    "archive_format": ".pt2",
    "serialized_exported_program.json": ".pt2",
    "data.pkl": "weights",
}
"""What a zip file is, by the first of these that it holds."""
_FORMATS = {".onnx": "an ONNX file", ".pt2": "a torch.export file", ".ts": "a TorchScript file"}
_UNBOUNDED = 2**31
_ONNX_TYPES = {"tensor(double)": np.float64, "tensor(float16)": np.float16}
_SCALED_BY_BATCH = {"DynamicQuantizeLinear", "DynamicQuantizeMatMul", "DynamicQuantizeLSTM"}


def _require_one_input(path: Path, names: Sequence[str]) -> None:
    if len(names) != 1:
        raise BackboneError(
            f"{path} takes {len(names)} inputs ({', '.join(names)}), and EMMA gives only the samples. "
            "Export it with one input, or wrap it in a factory, as in model.py:build."
        )


def _named(outputs: Any) -> dict[str, Any]:
    if isinstance(outputs, list | tuple):
        numbered = {f"{UNNAMED}{number}": item for number, item in enumerate(outputs)}
        outputs = outputs[0] if len(outputs) == 1 else numbered
    return dict(outputs) if isinstance(outputs, Mapping) else {UNNAMED: outputs}


class _Saved(Pinned):
    """The file's first axis is its batch, unless its output has none."""

    _batches: tuple[int, int | None] | None = (1, None)
    """The fewest and the most pieces in a batch; None if it takes a piece without that axis."""

    def __init__(self, wrapper: str, pin: str, libraries: dict[str, str]) -> None:
        super().__init__(wrapper, pin, libraries)
        self._arrange: Callable[[torch.Tensor], torch.Tensor] = lambda pieces: pieces
        self._as_loaded: dict[str, torch.Tensor] = {}

    def _run(self, inputs: torch.Tensor) -> Any:
        raise NotImplementedError

    def _read_shape(
        self, path: Path, shape: Shape, output: Shape, is_complex: bool, given: Mapping[str, Any]
    ) -> None:
        has_batch = len(shape) > 1 and len(output) != 1
        if has_batch and output and shape[0] and output[0] and shape[0] != output[0]:
            has_batch = False
        self._batches = (shape[0] or 1, shape[0]) if has_batch else None
        layout = Input.of({"layout": given["layout"]}).layout if "layout" in given else None
        piece = shape[has_batch:]
        if not (is_complex and len(piece) == 3 and layout in (None, "frames")):
            piece, self._arrange = unusual_axes(piece)
        try:
            self.input = stated_input(piece, is_complex, layout)
            Input.of(self.input)
        except (ValueError, UsageError) as error:
            sizes = ", ".join(str(size or "any") for size in shape)
            raise BackboneError(
                f"{path} takes the shape ({sizes}), which EMMA cannot fill: {str(error).rstrip('.')}. Name "
                "another with --input layout=NAME, or wrap the file in a factory, as in model.py:build."
            ) from None

    def _note_buffers(self) -> None:
        self._as_loaded = {name: buffer.clone() for name, buffer in self.named_buffers()}

    def training_sign(self) -> str | None:
        buffers = dict(self.named_buffers())
        for name, values in self._as_loaded.items():
            if not torch.equal(buffers[name].nan_to_num().to(values.device), values.nan_to_num()):
                return f"{name.partition('.')[2]} changes as it runs, as batch normalization's statistics do"
        return None

    def encode_batch(self, inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        inputs = self._arrange(inputs)
        if self._batches is None:
            parts = [{name: row[None] for name, row in _named(self._run(one)).items()} for one in inputs]
        else:
            fewest, most = self._batches
            size = max(fewest, min(most or len(inputs), len(inputs)))
            filled = inputs[torch.arange(len(inputs) + -len(inputs) % size) % len(inputs)]
            parts = [_named(self._run(batch)) for batch in filled.split(size)]
            if len(filled) > len(inputs):
                parts[-1] = {name: rows[: len(inputs) - len(filled)] for name, rows in parts[-1].items()}
        return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


class _Onnx(_Saved):
    def __init__(self, path: Path, given: Mapping[str, Any], device: torch.device) -> None:
        runtime = library("onnxruntime")
        if device.type != "cpu":
            raise BackboneError(f"EMMA runs ONNX files on the CPU only, so leave out --device for {path}.")
        model, outside, session = _open_onnx(path)
        weights = list(model.graph.initializer)
        nodes = [node for part in (model.graph, *model.functions) for node in _nodes(part)]
        hashes = [hash_file(path), *(hash_bytes(weight.raw_data) for weight in weights)]
        # Constant nodes and inner graphs may have weights beside the file too.
        initializers = set(map(id, weights))
        others = [hash_bytes(tensor.raw_data) for tensor in outside if id(tensor) not in initializers]
        super().__init__("onnx-1", hash_parts(hashes + others), {"onnxruntime": runtime.__version__})
        if others:
            self.earlier_pin = lambda: hash_parts(hashes)
        self.outside_parameters = sum(int(np.prod(weight.dims)) for weight in weights)
        self._training_sign = _training_sign(nodes, weights)
        _require_one_input(path, [item.name for item in session.get_inputs()])
        (taken,), outputs = session.get_inputs(), session.get_outputs()
        self._session, self._input_name, self._names = session, taken.name, [item.name for item in outputs]
        self._dtype = _ONNX_TYPES.get(taken.type, np.float32)
        self._read_shape(path, _sizes(taken.shape), _sizes(outputs[-1].shape), False, given)
        if self._batches and any(node.op_type in _SCALED_BY_BATCH for node in nodes):
            if self._batches[0] > 1:
                raise BackboneError(
                    f"{path} is dynamically quantized, so its scales depend on all {self._batches[0]} scenes "
                    "of a batch. Export it with a batch of one or of any size, or quantize it statically."
                )
            self._batches = (1, 1)

    def training_sign(self) -> str | None:
        return self._training_sign

    def _run(self, inputs: torch.Tensor) -> Any:
        arrays = self._session.run(None, {self._input_name: inputs.numpy().astype(self._dtype, copy=False)})
        tensors = [torch.from_numpy(array) for array in arrays]
        return dict(zip(self._names, tensors, strict=True)) if len(tensors) > 1 else tensors


class _Exported(_Saved):
    def __init__(self, path: Path, given: Mapping[str, Any], device: torch.device) -> None:
        super().__init__("export-1", hash_file(path), {})
        program = torch.export.load(_for_the_cpu(path))
        _require_one_input(path, list(map(str, program.graph_signature.user_inputs)))
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        taken: Any = examples[str(program.graph_signature.user_inputs[0])]
        output: Any = examples[str(program.graph_signature.user_outputs[-1])]
        self._dtype = taken.dtype
        self._read_shape(path, _sizes(taken.shape), _sizes(output.shape), taken.is_complex(), given)
        if self._batches == (1, None) and (limits := program.range_constraints.get(taken.shape[0].node.expr)):
            # torch states 2 as the least where it was given none, and takes 1 all the same.
            fewest = int(limits.lower) if limits.lower > 2 else 1
            self._batches = fewest, int(limits.upper) if limits.upper < _UNBOUNDED else None
        if device.type != "cpu":
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(program, device)
        self.graph = program.module()
        self._note_buffers()

    def train(self, mode: bool = True) -> "_Exported":
        """The graph has the mode in which it was exported, and refuses any other."""
        return self

    def _run(self, inputs: torch.Tensor) -> Any:
        return self.graph(inputs.to(self._dtype))


def _for_the_cpu(path: Path) -> io.BytesIO:
    """A copy of a `torch.export` file that names no other device, which torch's loader would need."""

    def on_cpu(item: dict[str, Any]) -> dict[str, Any]:
        return {"type": "cpu", "index": None} if item.keys() == {"type", "index"} else item

    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name.endswith(".json") and data.startswith(b"{"):
                data = json.dumps(json.loads(data, object_hook=on_cpu)).encode()
            elif data.startswith(b"PK\x03\x04") and b"cuda" in data:  # What `torch.save` wrote.
                saved = torch.load(io.BytesIO(data), map_location="cpu", weights_only=False)
                torch.save(saved, buffer := io.BytesIO())
                data = buffer.getvalue()
            target.writestr(name, data)
    copy.seek(0)
    return copy


class _Scripted(_Saved):
    def __init__(self, path: Path, given: Mapping[str, Any], device: torch.device) -> None:
        super().__init__("script-1", hash_file(path), {})
        self.script = torch.jit.load(path, map_location=device)
        methods = [name for name in ("encode_batch", "encode", "forward") if hasattr(self.script, name)]
        self._method = methods[0]
        arguments = getattr(self.script, self._method).schema.arguments[1:]
        _require_one_input(path, [item.name for item in arguments if not item.has_default_value()])
        self._batches = None if self._method == "encode" else (1, None)
        self.input = {"layout": "iq", **declared_by(self.script)}
        self._note_buffers()

    def _run(self, inputs: torch.Tensor) -> Any:
        # The optimizer rewrites a graph after its first calls, which changes the last bits.
        with torch.jit.optimized_execution(False):
            return getattr(self.script, self._method)(inputs)


def _sizes(shape: Sequence[Any]) -> Shape:
    return tuple(size if isinstance(size, int) and size > 0 else None for size in shape)


def _zipped_format(path: Path) -> str | None:
    if not zipfile.is_zipfile(path):
        return None
    with zipfile.ZipFile(path) as archive:
        names = {name.rpartition("/")[2] for name in archive.namelist() if name.count("/") < 2}
    return next((kind for member, kind in _MEMBERS.items() if member in names), None)


def load_file(path: Path, given: Mapping[str, Any], device: torch.device) -> Pinned:
    """The network in a file. A layout in the `given` input says how to read the file's shape."""
    if not path.is_file():
        raise BackboneError(f"The model {path} does not exist.")
    named, found = path.suffix.lower(), _zipped_format(path)
    if found == "weights" or not (found or named in _FORMATS):
        what = "holds only weights or a pickle" if found else "is no ONNX, torch.export or TorchScript file"
        raise BackboneError(
            f"{path} {what}. For weights, name the code too: "
            f"--backbone model.py:build --checkpoint {path.name}"
        )
    if named in _FORMATS and named != (found or ".onnx"):
        what = f"It is {_FORMATS[found]}, so name it {path.stem}{found}." if found else "Is it whole?"
        raise BackboneError(f"{path} is not {_FORMATS[named]}. {what}")
    with warnings.catch_warnings(action="ignore"):  # torch's notes on its own formats.
        return {".onnx": _Onnx, ".pt2": _Exported, ".ts": _Scripted}[found or named](path, given, device)


def _nodes(graph: Any) -> Iterator[Any]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in (attribute.g, *attribute.graphs):
                yield from _nodes(inner)


def _training_sign(nodes: list[Any], initializers: list[Any]) -> str | None:
    constants = {tensor.name: tensor for tensor in initializers}
    constants |= {node.output[0]: node.attribute[0].t for node in nodes if node.op_type == "Constant"}
    for node in nodes:
        is_flagged = any(item.name == "training_mode" and item.i for item in node.attribute)
        # torch's newer exporter may write the node as in evaluation, but notes its operator.
        notes = " ".join(item.value for item in getattr(node, "metadata_props", ()))
        has_statistics = node.op_type == "BatchNormalization" and (len(node.output) > 1 or is_flagged)
        if has_statistics or "_native_batch_norm_legit_functional" in notes:
            return "its batch normalization uses each batch's statistics"
        mode = constants.get(node.input[2]) if node.op_type == "Dropout" and len(node.input) > 2 else None
        if mode is not None and (any(mode.raw_data) or any(mode.int32_data)):
            return "its dropout is switched on"
    return None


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


def _open_onnx(path: Path) -> tuple[Any, list[Any], Any]:
    """The model, those of its tensors that lay outside the file, and a session on one thread of the CPU."""
    onnx, runtime = library("onnx"), library("onnxruntime")
    helper, options = onnx.external_data_helper, runtime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        outside = list(filter(helper.uses_external_data, helper._get_all_tensors(model)))
        beside = {helper.ExternalDataInfo(tensor).location for tensor in outside}
        with tempfile.TemporaryDirectory() as scratch:
            plain = _without_links(path, beside, Path(scratch))
            onnx.load_external_data_for_model(model, str(plain.parent))
            session = runtime.InferenceSession(plain, options, providers=["CPUExecutionProvider"])
    except Exception as error:
        raise BackboneError(f"{path} is not an ONNX file that can be run: {error}") from error
    return model, outside, session
