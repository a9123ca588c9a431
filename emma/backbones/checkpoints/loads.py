"""What `load_state_dict` filled and left out while a model was built, whoever called it."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any
from weakref import WeakKeyDictionary

import torch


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
