"""A loaded model: its identity, its device, and the state in which it is run."""

import copy
import os
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, redirect_stdout
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch

from emma.backbones.checkpoints.files import hash_all, hash_checkpoint, hash_with_shards
from emma.backbones.identity.fingerprint import BaselineWalk, Pinned, PinnedWalk, Walk
from emma.backbones.identity.fingerprint_1 import FirstSchemeWalk
from emma.backbones.identity.own_code import ModelFolder, outside_state
from emma.backbones.identity.shipped import revision_of
from emma.backbones.inputs.adapter import batch_method
from emma.backbones.inputs.layouts import Input, input_of
from emma.backbones.spec import BackboneSource, CheckedSource
from emma.datasets.dataset import Context
from emma.errors import BackboneError, EmmaError, FormatVersionError
from emma.hashing import hash_json, hash_parts
from emma.primitives import Track
from emma.schemas.backbone import (
    BASELINE_SCHEME,
    FINGERPRINT_SCHEME,
    FIRST_FINGERPRINT_SCHEME,
    FOLDER_SCHEME,
    BackboneIdentity,
)
from emma.schemas.pretraining import GENERATOR, NOTHING, declare
from emma.schemas.privacy import public_options

CUBLAS_VARIABLE, CUBLAS_WORKSPACE = "CUBLAS_WORKSPACE_CONFIG", ":4096:8"
"""cuBLAS is deterministic only with this setting, which torch 2.6 reads once, at its first matrix product."""


class Backbone:
    """A model, with the fingerprint that it had before it encoded anything.

    Unless `shows_checkpoint`, the checkpoint's weights were not seen in the model, so the file's hash stands
    for them. `opened` are the files that its factory read.
    """

    def __init__(
        self,
        model: Any,
        spec: BackboneSource | None = None,
        factory: object = None,
        *,
        folder: ModelFolder | None = None,
        shows_checkpoint: bool = False,
        input: Mapping[str, Any] | None = None,
        opened: Iterable[str] = (),
    ) -> None:
        name = spec.name if spec else type(model).__name__
        self.input = input_of(model, input or (spec.input if spec else {}))
        if not (callable(getattr(model, "encode", None)) or (self.input and batch_method(model))):
            problem = f"{name} gave a {type(model).__name__}, which has no method encode(iq)."
            if batch_method(model):
                problem += " To call it on batches instead, state its layout, as in --input layout=iq."
            raise BackboneError(problem)
        across = getattr(model, "input_across_radios", None)
        self.input_across_radios = self.input or (Input.of(across) if across else None)
        """What it takes where one head reads the scenes of several radios."""
        self.unloaded: list[str] = []
        """The names in `tensors` of the weights that got no value."""
        self.is_recorded = isinstance(spec, CheckedSource)
        """Whether it is to repeat a stored run, whose choices stand as they were made."""
        self.opened: set[str] = set()
        """The files that it has read while it encoded."""
        self.pinned = model if spec and isinstance(model, Pinned) else None
        self.model, self.spec, self._factory, self._folder = model, spec and spec.absolute(), factory, folder
        self.device = find_device(spec.device if spec else "cpu")
        may_vary = getattr(model, "nondeterministic", False) or (spec and spec.nondeterministic)
        self.is_deterministic = not may_vary
        self.options = spec.options if spec else {}
        self._checkpoint = self.spec.checkpoint if self.spec else None
        self._modules, revision = self.walk().modules, revision_of(model)
        with self._in_evaluation_mode(), _undeclared(model):
            walk = self.walk()
            parts = (BaselineWalk(model, revision, self._checkpoint) if revision else walk).parts
        if spec:
            for module in self._modules:
                module.to(self.device)
        elif weights := [weight for module in self._modules for weight in module.parameters(recurse=False)]:
            self.device = weights[0].device

        path = Path(self._checkpoint) if self._checkpoint else None
        checkpoint, self._weights_hash = hash_checkpoint(path) if path else None, walk.parts["weights"]
        self._hashes_checkpoint = bool(path and (walk.opaque or not shows_checkpoint))
        if checkpoint and self._hashes_checkpoint:
            parts["weights"] = hash_parts([parts["weights"], checkpoint])
        if walk.opaque:  # An option may have gone where the walk cannot follow.
            parts["options"] = hash_json([parts["options"], self.options])
        if self.input:
            parts["input"] = hash_json([self.input.rule, self.input.settings])
        has_folder = path and path.is_dir() and self._hashes_checkpoint
        is_spread = has_folder or (self.pinned and self.pinned.earlier_pin)
        with self._imports():
            walk.code.owns(getattr(factory, "__module__", None))
        self.opaque = walk.opaque
        if path and checkpoint:  # The fingerprints have an index without its shards.
            checkpoint = hash_with_shards(path, checkpoint)
        # A factory can act on things outside the model, so the cache also goes by how the model was made.
        outside = outside_state(opened, walk.texts)
        self.runtime = hash_json([walk.runtime, walk.parts, self.options, checkpoint, outside])
        seen_kinds = _declared_sites(model, name)
        saw_generator = bool(getattr(model, "pretrained_on_generator", False) or seen_kinds)
        sources = declare(getattr(model, "pretrained_on", None), generator=saw_generator)
        if revision and spec and ":" not in name and not spec.checkpoint:
            sources = sources or [NOTHING]  # Only here is a baseline known to be as it ships.
        sources = declare(spec and spec.pretrained_on, sources)
        self.identity = BackboneIdentity(
            name=name if self.pinned and self.pinned.commit else Path(name).name,
            commit=self.pinned.commit if self.pinned else None,
            input={"rule": self.input.rule, **self.input.settings} if self.input else {},
            scheme=BASELINE_SCHEME if revision else FOLDER_SCHEME if is_spread else FINGERPRINT_SCHEME,
            parts=parts,
            fingerprint=hash_json(parts),
            certain=not walk.opaque,
            options=public_options(self.options),
            checkpoint_hash=checkpoint,
            weights=spec.weights if spec else None,
            untrained=list(spec.untrained) if spec else [],
            pretrained_on_generator=GENERATOR in (sources or ()),
            pretrained_on_sites=seen_kinds,
            pretrained_on=sources,
        )
        self.known_fingerprints: dict[str, str] = {}
        """Those in other schemes than its own, once they have been asked for."""
        self.fingerprint_unchecked = False
        """Set where one of those was taken from a stored run, since it can no longer be computed."""

    @property
    def tracks(self) -> list[Track]:
        """The tracks whose scenes the model can be given."""
        return [Track.FRAMES] if self.identity.input.get("layout") == "frames" else list(Track)

    def reader(self, context: Context, across_radios: bool = False) -> tuple[Any, Input | None]:
        """What is called on scenes of this kind, and what it takes: the model, or its `encode_frames`."""
        wanted = self.input_across_radios if across_radios else self.input
        if context.frames and callable(method := getattr(self.model, "encode_frames", None)):
            in_shape = replace(wanted or Input(), layout="frames", samples=None, size=None)
            return SimpleNamespace(encode=method), in_shape
        return self.model, wanted

    def ranking(self, layer: str) -> "Backbone":
        """This backbone scored on `layer`, which makes it another model with a fingerprint of its own."""
        other, parts = copy.copy(self), self.identity.parts | {"layer": hash_json(layer)}
        other.spec, other.known_fingerprints = self.spec and replace(self.spec, rank_layer=layer), {}
        other.identity = self.identity.model_copy(
            update={"rank_layer": layer, "parts": parts, "fingerprint": hash_json(parts)}
        )
        return other

    def identify(self, schemes: Iterable[str]) -> BackboneIdentity:
        """The identity, with its fingerprint in these schemes too. Call it before anything is encoded."""
        others = [scheme for scheme in schemes if scheme != self.identity.scheme]
        for scheme in others:
            if scheme not in self.known_fingerprints:
                self.known_fingerprints[scheme] = self._fingerprint_in(scheme)
        return self.identity.model_copy(
            update={"other_fingerprints": {scheme: self.known_fingerprints[scheme] for scheme in others}}
        )

    def _fingerprint_in(self, scheme: str) -> str:
        own = self.identity
        if scheme in (BASELINE_SCHEME, FOLDER_SCHEME):  # They differ only for baselines, and for folders.
            return own.fingerprint
        if scheme not in (FIRST_FINGERPRINT_SCHEME, FINGERPRINT_SCHEME):
            raise FormatVersionError(f"This EMMA has no fingerprint scheme '{scheme}'. Upgrade EMMA.")
        if own.scheme == BASELINE_SCHEME:
            return own.as_released(scheme)
        state = hash_json(self.parts(FINGERPRINT_SCHEME))
        if scheme == FINGERPRINT_SCHEME:
            return state
        if not self.pinned:  # That scheme knew no published models, and would hash their libraries' state.
            with self._imports(), _undeclared(self.model):
                state = FirstSchemeWalk(self.model, self._factory, self._checkpoint).digest
        made: dict[str, Any] = {"options": self.options, "checkpoint": self._earlier_checkpoint_hash()}
        made |= {"layer": own.rank_layer} if own.rank_layer else {}
        made |= {"input": own.input} if self.input else {}
        return hash_json({"state": state, **made})

    def _earlier_checkpoint_hash(self) -> str | None:
        return hash_all(Path(self._checkpoint)) if self._checkpoint else None

    def parts(self, scheme: str) -> dict[str, str]:
        """The hashes that its fingerprint in `scheme` is made of; none for a scheme without parts."""
        if (scheme, self.identity.scheme) != (FINGERPRINT_SCHEME, FOLDER_SCHEME):
            return {} if scheme == FIRST_FINGERPRINT_SCHEME else self.identity.parts
        weights = self._weights_hash
        if self.pinned and self.pinned.earlier_pin:
            weights = hash_parts([self.pinned.earlier_pin()])
        if self._hashes_checkpoint:
            weights = hash_parts([weights, self._earlier_checkpoint_hash() or ""])
        return self.identity.parts | {"weights": weights}

    def tensors(self) -> dict[str, Any]:
        """Its tensors and arrays, by the names that the model's author knows."""
        if self.pinned:
            return dict(self.pinned.network.state_dict(keep_vars=True)) if self.pinned.network else {}
        saved = self.model.state_dict(keep_vars=True) if isinstance(self.model, torch.nn.Module) else {}
        return {**saved, **{authors_name(name): tensor for name, tensor in self.walk().tensors.items()}}

    def walk(self) -> Walk:
        """Hash the code, weights and settings that the model holds now."""
        with self._imports(), _undeclared(self.model):
            return (PinnedWalk if self.pinned else Walk)(self.model, self._checkpoint)

    def outermost_modules(self) -> list[torch.nn.Module]:
        inner = {id(child) for module in self._modules for child in module.children()}
        return [module for module in self._modules if id(module) not in inner]

    def _imports(self) -> AbstractContextManager[None]:
        return self._folder.active() if self._folder else nullcontext()

    @contextmanager
    def _in_evaluation_mode(self) -> Iterator[None]:
        modes = [(module, module.training) for module in self._modules]
        outer = [(module, module.training) for module in self.outermost_modules()]
        try:
            with self._imports(), users_code("Switching the model to evaluation mode"):
                for module, _ in outer:
                    module.eval()  # A module may override `train` to do more than set its flag.
            for module, _ in modes:
                module.training = False
            yield
        finally:
            with self._imports(), users_code("Switching the model back to training mode"):
                for module, mode in outer:
                    module.train(mode)
            for module, mode in modes:
                module.training = mode

    @contextmanager
    def frozen(self, threads: int = 1) -> Iterator[None]:
        """Run the block in evaluation mode and without gradients, and restore everything afterwards."""
        with ExitStack() as undo:
            undo.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            if self.device.type == "cuda":
                make_cuda_repeatable(undo, self.is_deterministic)
            with self._imports(), self._in_evaluation_mode(), torch.no_grad():
                yield


def authors_name(name: str) -> str:
    """A name of a Walk as the model's author knows it."""
    return name.removeprefix("backbone.").removeprefix("state.")


@contextmanager
def _undeclared(model: Any) -> Iterator[None]:
    """Run the block without the model's `pretrained_on`, which no fingerprint or cache key may hold."""
    with ExitStack() as undo:
        for owner in (model, *type(model).__mro__):
            if "pretrained_on" in getattr(owner, "__dict__", ()):
                put, remove = (
                    (object.__setattr__, object.__delattr__) if owner is model else (setattr, delattr)
                )
                undo.callback(put, owner, "pretrained_on", vars(owner)["pretrained_on"])
                remove(owner, "pretrained_on")
        yield


def _declared_sites(model: Any, name: str) -> list[str] | None:
    if (kinds := getattr(model, "pretrained_on_sites", None)) is None:
        return None
    is_list = isinstance(kinds, list | tuple | set | frozenset) and len(kinds) <= 100
    if not is_list or not all(isinstance(kind, str) and 0 < len(kind) <= 200 for kind in kinds):
        raise BackboneError(
            f'{name}: pretrained_on_sites must list up to 100 kinds of site, as in ["suburb"].'
        )
    return sorted(set(kinds))


@contextmanager
def users_code(doing: str, remedy: str = "") -> Iterator[None]:
    """Turn the failures of a backbone's own code into BackboneError. `doing` reads like "Loading model.py".

    What the block prints goes to stderr, so that it does not mix with results.
    """
    try:
        with redirect_stdout(sys.stderr):
            yield
    except EmmaError:
        raise
    except (Exception, SystemExit) as error:
        ours = (str(Path(__file__).parent), str(Path(torch.__file__).parent), "<")
        stack = traceback.extract_tb(error.__traceback__)[1:]
        frames = [frame for frame in stack if not frame.filename.startswith(ours)]
        where = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        if "does not have a deterministic implementation" in str(error):
            remedy = "Pass --nondeterministic to allow it, or set `nondeterministic = True` on the model."
        if CUBLAS_VARIABLE in str(error):
            remedy = f"Export {CUBLAS_VARIABLE}={CUBLAS_WORKSPACE} before Python starts."
        problem = f"{doing} failed{where}: {type(error).__name__}: {error}"
        raise BackboneError(f"{problem}\n{remedy}".strip()) from error


def device_named(name: str) -> torch.device:
    """The device of that name, which need not exist on this machine."""
    try:
        device = torch.device(name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise BackboneError(f"Unknown device '{name}'. Use cpu, cuda or cuda:N.")
    return device


def find_device(name: str) -> torch.device:
    """The device of that name on this machine, made ready before a model is built."""
    device = device_named(name)
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise BackboneError(f"torch {torch.__version__} sees no device {name} here. Use --device cpu.")
        os.environ.setdefault(CUBLAS_VARIABLE, CUBLAS_WORKSPACE)
    return device


def set_until(undo: ExitStack, owner: object, name: str, value: object) -> None:
    """Set an attribute, and put the old value back when `undo` closes."""
    undo.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


def make_cuda_repeatable(undo: ExitStack, is_strict: bool) -> None:
    """Use deterministic kernels in full precision until `undo` closes. `is_strict` refuses any other."""
    if CUBLAS_VARIABLE not in os.environ:
        os.environ[CUBLAS_VARIABLE] = CUBLAS_WORKSPACE
        undo.callback(os.environ.pop, CUBLAS_VARIABLE, None)
    undo.callback(
        torch.use_deterministic_algorithms,
        torch.are_deterministic_algorithms_enabled(),
        warn_only=torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=not is_strict)
    set_until(undo, torch.backends.cudnn, "benchmark", False)
    set_until(undo, torch.backends.cudnn, "deterministic", True)
    _turn_off_tf32(undo)


def _turn_off_tf32(undo: ExitStack) -> None:
    # Newer versions of torch have two sets of switches, and raise when an old one is read that disagrees with
    # a new one. So both are set, and the old ones are read only once the new ones are known.
    backends: Any = torch.backends
    operations = []
    if hasattr(backends, "fp32_precision"):
        operations = [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    for operation in operations:
        set_until(undo, operation, "fp32_precision", "ieee")
    try:
        allowed = backends.cudnn.allow_tf32
    except RuntimeError:  # It disagrees with "ieee".
        allowed = True
    undo.callback(setattr, backends.cudnn, "allow_tf32", allowed)
    undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
    backends.cudnn.allow_tf32 = False
    torch.set_float32_matmul_precision("highest")
    for operation in operations:  # The old switch leaves cuDNN to follow the global one.
        operation.fp32_precision = "ieee"
