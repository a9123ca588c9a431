"""Format versions, and the step that takes each one to the next.

A file states the oldest version that can hold it, so one that uses nothing new still opens in an older EMMA.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from emma.errors import FormatVersionError

Content = dict[str, Any]


@dataclass(frozen=True)
class Since:
    """Annotates a field that the format `version` added.

    Its default is what older files meant, and while it has that value it is neither stored nor hashed.
    """

    version: int


def _only_fields_were_added(model: str, content: Content) -> Content:
    return content


UPGRADES: dict[int, Callable[[str, Content], Content]] = {
    1: _only_fields_were_added,
    2: _only_fields_were_added,
    3: _only_fields_were_added,
}
"""By the version that a step starts from. It gets a model's class name and its stored content."""


def current() -> int:
    """The newest version that this EMMA reads."""
    return max(UPGRADES) + 1


FORMAT_VERSION = current()


def check_version(content: Any, source: object) -> None:
    """Refuse JSON content that comes from a newer EMMA."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(version, int) and version > current():
        raise FormatVersionError(
            f"{source} has format version {version}, and this EMMA reads up to {current()}. "
            "Upgrade EMMA to open it."
        )


def upgrade(model: str, content: Any) -> Any:
    """The stored content of the class named `model`, after every later step."""
    check_version(content, f"A {model}")
    stored = content.get("format_version") if isinstance(content, dict) else None
    if isinstance(stored, int) and stored in UPGRADES:
        for version in range(stored, current()):
            content = UPGRADES[version](model, content)
    return content
