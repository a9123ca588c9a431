"""Which of a model's tensors come from its checkpoint, when the model's own code has read the file.

Equal values settle the usual case. They cannot show a tensor that was converted on the way, and they show a
fixed window or a bias of zeros that was never loaded. So the model is then built from a copy of the
checkpoint with other values: what stays the same did not come from it. `Loads` adds what each call of
`load_state_dict` filled and left out.
"""

import mmap
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from emma.backbones.checkpoints.files import (
    NOTES,
    ChecksumError,
    is_safetensors,
    load_torch,
    may_hold_weights,
    named_classes,
    read_as_fingerprinted,
    read_file,
)
from emma.backbones.checkpoints.weight_sets import find_places
from emma.backbones.identity.fingerprint import Walk, tensor_digest
from emma.errors import BackboneError

_MAX_NOTE_BYTES = 1 << 24
_FINGERPRINTED_LEVELS = 4


def is_saved(module: torch.nn.Module, name: str) -> bool:
    """Whether a checkpoint should give the parameter or buffer `name` its value."""
    return name not in module._non_persistent_buffers_set and name != "num_batches_tracked"


class Outcome(Enum):
    FILLED = auto()
    SKIPPED = auto()
    """A load left it as it was, as one of an adapter's weights does with the model's own."""
    LOST = auto()
    """A load seems to have held it under another key."""


class Loads:
    """Outcomes are kept by module and name, since a change of type or device replaces a buffer."""

    def __init__(self) -> None:
        self._outcomes: WeakKeyDictionary[torch.nn.Module, dict[str, Outcome]] = WeakKeyDictionary()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """With `strict=False`, torch tells only the caller what was missing, and few callers look."""
        original = torch.nn.Module.load_state_dict

        def load_state_dict(model: torch.nn.Module, state_dict: Any, *more: Any, **options: Any) -> Any:
            # Some code updates the model's own state dict, and loads all of that back.
            own = model.state_dict()
            kept = {key for key, value in own.items() if _is_view(state_dict.get(key), value)}
            report = original(model, state_dict, *more, **options)
            spare = [state_dict.get(key) for key in report.unexpected_keys]
            self._note(model, kept | set(report.missing_keys), {getattr(t, "shape", None) for t in spare})
            return report

        torch.nn.Module.load_state_dict = load_state_dict  # type: ignore[method-assign, assignment]
        try:
            yield
        finally:
            torch.nn.Module.load_state_dict = original  # type: ignore[method-assign]

    def _note(self, model: torch.nn.Module, missing: set[str], spare_shapes: set[Any]) -> None:
        tensors = _saved_tensors(model)
        is_futile = missing >= tensors.keys()
        for key, (module, name, tensor) in tensors.items():
            outcomes = self._outcomes.setdefault(module, {})
            if key not in missing:
                outcomes[name] = Outcome.FILLED
            elif is_futile or tensor.shape in spare_shapes:
                outcomes[name] = Outcome.LOST
            else:
                outcomes.setdefault(name, Outcome.SKIPPED)

    def outcomes(self, modules: list[torch.nn.Module]) -> dict[int, Outcome]:
        """By the id of each tensor of these `modules` that a load concerned."""
        found: dict[int, Outcome] = {}
        for module in modules:
            for name, outcome in self._outcomes.get(module, {}).items():
                tensor = (module._parameters | module._buffers).get(name)
                if tensor is not None and found.get(id(tensor)) is not Outcome.FILLED:  # It may be tied.
                    found[id(tensor)] = outcome
        return found


def _saved_tensors(model: torch.nn.Module) -> dict[str, tuple[torch.nn.Module, str, torch.Tensor]]:
    return {
        f"{path}.{name}".removeprefix("."): (module, name, tensor)
        for path, module in model.named_modules(remove_duplicate=False)
        for name, tensor in (module._parameters | module._buffers).items()
        if tensor is not None and not torch.nn.parameter.is_lazy(tensor) and is_saved(module, name)
    }


def _is_view(given: Any, own: Any) -> bool:
    is_plain = type(given) is type(own) is torch.Tensor and given.layout is own.layout is torch.strided
    return is_plain and own.numel() > 0 and given.data_ptr() == own.data_ptr()


def weights_of(walk: Walk) -> list[str]:
    """The names in `walk` of the parameters and saved buffers."""
    own = {
        id(tensor)
        for module in walk.modules
        for name, tensor in (module._parameters | module._buffers).items()
        if is_saved(module, name)
    }
    return [name for name, tensor in walk.tensors.items() if id(tensor) in own]


def changed_in(walk: Walk, other: Walk) -> set[str]:
    """The names of the tensors of `walk` that have other values in `other`."""
    return {name for name, digest in walk.weights.items() if other.weights.get(name) != digest}


def is_varied(tensor: torch.Tensor) -> bool:
    """Whether it has more than one value, as no bias of zeros or gain of ones has."""
    return bool(tensor.numel() and (tensor != tensor.flatten()[0]).any())


def are_shown(parameters: Collection[torch.Tensor], path: Path) -> bool:
    """Whether each of the `parameters` is bit for bit in the file, so that `fingerprint-2` omits its hash."""
    try:
        level = [read_as_fingerprinted(path)]
    except Exception:
        return False
    shapes, stored = {parameter.shape for parameter in parameters}, set()
    for _ in range(_FINGERPRINTED_LEVELS):
        values = (value for item in level if isinstance(item, Mapping) for value in item.values())
        level = list({id(value): value for value in values}.values())
        stored |= {
            tensor_digest(item) for item in level if isinstance(item, torch.Tensor) and item.shape in shapes
        }
    return bool(parameters) and set(map(tensor_digest, parameters)) <= stored


def _tensors_in(saved: Any, source: Path) -> list[torch.Tensor]:
    places = find_places([saved], source)
    values = (value for place in places for value in (*place.tensors.values(), *place.listed))
    return [value for value in values if isinstance(value, torch.Tensor) and not value.is_quantized]


class _Values:
    """Finds the tensors of a model by their values, whatever type a file has them in."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._types: dict[torch.Size, set[torch.dtype]] = {}
        self._names: dict[str, list[str]] = {}
        self.varied: set[str] = set()
        """Those with more than one value, which no file has by chance."""
        for name, value in tensors.items():
            with suppress(TypeError, ValueError, RuntimeError):  # An array of text, or a packed tensor.
                tensor = value if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))
                self._names.setdefault(tensor_digest(tensor), []).append(name)
                self._types.setdefault(tensor.shape, set()).add(tensor.dtype)
                if is_varied(tensor):
                    self.varied.add(name)

    def among(self, stored: Iterable[torch.Tensor]) -> set[str]:
        found = set()
        for tensor in stored:
            for dtype in self._types.get(tensor.shape, ()):
                # Rounding to a coarser float is loading. Rounding to integers would make most tensors zeros.
                if dtype == tensor.dtype or (dtype.is_floating_point and tensor.is_floating_point()):
                    with suppress(RuntimeError):
                        found |= set(self._names.get(tensor_digest(tensor.to(dtype)), ()))
        return found


@dataclass(frozen=True)
class Origin:
    """What was learned of a model's tensors, by their names in its Walk."""

    loaded: set[str]
    """Those that came from the checkpoint."""
    is_unused: bool = False
    """Whether nothing in the model depends on it."""
    is_certain: bool = True
    """If not, more may have come from it."""
    converted: frozenset[str] = frozenset()
    """Those that came from it with other values."""


class Comparison:
    """A checkpoint beside the walk of a model that was given it.

    A failed checksum is an error. An unreadable file is not, since its format may be the factory's own.
    """

    def __init__(self, path: Path, walk: Walk) -> None:
        self._path, self._walk, self._values = path, walk, _Values(walk.tensors)
        self._weights = set(weights_of(walk) or walk.tensors)
        self._alterable: list[Path] = []
        self.equal: set[str] = set()
        """The names of the model's tensors whose values are in the checkpoint."""
        try:
            self._files = may_hold_weights(path)
        except BackboneError:
            self._files = [path]
        for file in self._files:
            try:
                tensors = _tensors_in(read_file(file), file)
            except BackboneError as error:
                if isinstance(error.__cause__, ChecksumError):
                    raise
                continue
            self.equal |= self._values.among(tensors)
            if tensors and (is_safetensors(file) or zipfile.is_zipfile(file)):
                self._alterable.append(file)

    def origin(self, build: Callable[[str | None], Any], behaviour: Callable[[Any], object]) -> Origin:
        """Find out, if need be by building the model again.

        `build` takes a checkpoint, or None. `behaviour` gives what a model makes of a fixed input, and None
        if it cannot take that. The last build is always like the first, since a factory may load into one
        and the same object each time.
        """
        shown = self.equal & self._values.varied
        if self._weights <= self.equal and self._weights & shown:
            return Origin(self.equal)
        with suppress(Exception):  # A factory may check its file, and a disk may be full.
            if self._alterable and (found := self._by_altering(build, behaviour)):
                return found
        is_unused = False
        with suppress(Exception):
            is_unused = not self._may_read_later and Walk(build(None)).parts == self._walk.parts
        build(str(self._path))
        return Origin(shown, is_unused and not shown, is_certain=False)

    @property
    def _may_read_later(self) -> bool:
        return self._walk.holds_checkpoint or bool(self._walk.opaque)

    def _by_altering(
        self, build: Callable[[str | None], Any], behaviour: Callable[[Any], object]
    ) -> Origin | None:
        with tempfile.TemporaryDirectory() as scratch:
            path = str(self._altered_copy(Path(scratch)))
            altered = Walk(model := build(path), path)
            changed = changed_in(self._walk, altered)
            acts = None if changed else behaviour(model)
        again = Walk(model := build(str(self._path)), str(self._path))
        changed -= changed_in(self._walk, again)  # Those are drawn anew at each call, whatever the seed.
        if changed:
            whole = {name for name in self.equal if not _is_continuous(self._walk.tensors[name].dtype)}
            return Origin(changed | whole, converted=frozenset(changed - self.equal))
        if 2 * len(self._weights & self.equal & self._values.varied) > len(self._weights):
            return Origin(self.equal)  # The factory read the file once, and keeps it.
        if self._alterable != self._files or any(map(_has_arrays, self._alterable)):
            return None
        if acts is not None:
            return Origin(set(), is_unused=acts == behaviour(model))
        may_read_later = self._may_read_later or altered.parts != again.parts
        return Origin(set(), is_unused=not may_read_later or again.weights != self._walk.weights)

    def _altered_copy(self, scratch: Path) -> Path:
        """A copy of the checkpoint with other floats, and of the settings that lie beside it."""
        is_folder = self._path.is_dir()
        folder = self._path if is_folder else self._path.parent
        copy = scratch / (folder.name or "checkpoint")
        beside = (file for file in (folder.rglob("*") if is_folder else folder.iterdir()) if file.is_file())
        notes = [file for file in beside if file.suffix in NOTES and file.stat().st_size <= _MAX_NOTE_BYTES]
        for file in {*notes, *self._files, self._path} - {folder}:
            (target := copy / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
            if file in self._alterable:
                _save_altered(file, target)
            else:
                shutil.copyfile(file, target)
        return copy / self._path.relative_to(folder)


def _is_continuous(dtype: Any) -> bool:
    if isinstance(dtype, torch.dtype):
        return dtype.is_floating_point or dtype.is_complex
    return dtype.kind in "fc"


def _has_arrays(path: Path) -> bool:
    """Whether weights may lie in NumPy's arrays, which are not altered."""
    return not is_safetensors(path) and "numpy.ndarray" in named_classes(path)


def _altered(values: torch.Tensor) -> torch.Tensor:
    """Away from zero, so that no value stays, and a variance stays positive."""
    if not _is_continuous(values.dtype):
        return values
    wide = values.to(torch.complex128 if values.is_complex() else torch.float64)
    return (1.25 * wide + torch.where(wide.real < 0, -0.25, 0.25)).to(values.dtype)


def _save_altered(path: Path, target: Path) -> None:
    if is_safetensors(path):
        altered = {key: _altered(value) for key, value in read_file(path).items()}
        with safe_open(path, "pt") as file:
            save_file(altered, target, file.metadata())
        return
    # The copy is changed in place, since the objects beside its tensors could not be saved again.
    with torch.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        tensors = _tensors_in(load_torch(Path(shutil.copyfile(path, target)), mmap=True), target)
    for tensor in {tensor.untyped_storage().data_ptr(): tensor for tensor in tensors}.values():
        stored = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
        stored.copy_(_altered(stored))
