"""What a model takes from disk: its own source, imported apart from any other model's, and what it reads."""

import ast
import os
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib import invalidate_caches
from importlib.metadata import distributions, version
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from emma.errors import BackboneError
from emma.hashing import hash_bytes, hash_file, short

LIBRARY_FOLDERS = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
MODULE_PREFIX = "emma_backbone_"

_lent_folders: set[str] = set()
_lent_modules: dict[str, ModuleType] = {}
"""What models' folders left on `sys.path` and in `sys.modules`, for callers who use a model directly."""
_NO_DATA = (*LIBRARY_FOLDERS, "/proc/", "/sys/", "/dev/")
_CODE = (".py", ".pyc")
"""The fingerprint covers a model's code, and the cache's key the versions of its libraries."""

_notes: list[set[str]] = []


class OwnCode:
    """The package of the module `module_name`, and anything it imports that is not an installed library.

    As `owns` meets modules, `hashes` collects the hash of each source file, and `libraries` the names of the
    installed packages that they use. With `knows_pip_target`, what `pip --target` put in any folder is one.
    """

    def __init__(self, module_name: str, knows_pip_target: bool = True) -> None:
        self._package, self._knows_pip_target = module_name.partition(".")[0], knows_pip_target
        self._followed: set[str] = set()
        self.hashes_source = True
        self.hashes: dict[Path, str] = {}
        self.libraries = {"numpy", "torch"}

    def owns(self, module_name: str | None) -> bool:
        """Whether the loaded module `module_name` is the backbone's own; if so, its source joins `hashes`."""
        name = module_name or "builtins"
        module = sys.modules.get(name)
        file = getattr(module, "__file__", None)
        if not self._is_own(name, file):
            return False
        if self.hashes_source and file and Path(file).is_file():
            self._add(Path(file), getattr(module, "__package__", "") or "")
        return True

    def _is_own(self, name: str, file: str | None) -> bool:
        top = name.partition(".")[0]
        if self._knows_pip_target and file and top != self._package and _is_from_pip(name, Path(file)):
            self.libraries.add(top)
            return False
        if top == "emma" or top in sys.stdlib_module_names:
            return False
        is_installed = file.startswith(LIBRARY_FOLDERS) if file else top != name or top in self.libraries
        if top in ("numpy", "torch") or (is_installed and top != self._package):
            self.libraries.add(top)
            return False
        return True

    def _add(self, file: Path, package: str) -> None:
        waiting = [(file, package)]
        for file, package in waiting:
            if file in self.hashes:
                continue
            is_text = file.suffix == ".py"
            source = file.read_bytes().replace(b"\r\n", b"\n") if is_text else file.read_bytes()
            self.hashes[file] = hash_bytes(source)
            # Reading the imports, not watching them, also finds those that only run inside `encode`.
            names = _imports(source, package) - self._followed if is_text else frozenset()
            self._followed |= names
            waiting += [
                (path, module if path.stem == "__init__" else module.rpartition(".")[0])
                for name in names
                if name.partition(".")[0] not in sys.stdlib_module_names
                for module, path in _files(name)
                if self._is_own(module, str(path))
            ]

    def library_versions(self) -> list[str]:
        """The name and version of each library met so far, such as "numpy 2.1.0", sorted by name."""

        def stated(name: str) -> str:
            try:
                return version(name)
            except ImportError:
                return str(getattr(sys.modules.get(name), "__version__", ""))

        return [f"{name} {stated(name)}" for name in sorted(self.libraries)]


def _is_from_pip(name: str, file: Path) -> bool:
    depth = name.count(".") + (file.stem == "__init__")
    return any(name.partition(".")[0] in _installed_in(folder) for folder in file.parents[depth : depth + 1])


@cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The top-level names that pip put into a folder."""
    if not any(folder.glob("*.dist-info")):
        return frozenset()
    # Only a wheel leaves a RECORD. A checkout's egg-info lists sources that are still the user's own.
    records = (found.read_text("RECORD") or "" for found in distributions(path=[str(folder)]))
    lines = (line for record in records for line in record.splitlines())
    return frozenset(line.partition(",")[0].partition("/")[0].removesuffix(".py") for line in lines)


@lru_cache(maxsize=4096)
def _imports(source: bytes, package: str) -> frozenset[str]:
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return frozenset()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            anchor = package.rsplit(".", node.level - 1)[0] if node.level else ""
            if base := ".".join(filter(None, [anchor, node.module])):
                names.update(f"{base}.{alias.name}" for alias in node.names)
    return frozenset(names)


def _files(dotted: str) -> Iterator[tuple[str, Path]]:
    """The file of each module along a dotted name, without importing any."""
    name, *rest = dotted.split(".")
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        spec = None
    if spec is None:
        return
    if spec.has_location and spec.origin:
        yield name, Path(spec.origin)
    folders = [Path(folder) for folder in spec.submodule_search_locations or ()]
    for part in rest:
        name, folders = f"{name}.{part}", [folder / part for folder in folders]
        for folder in folders:
            paths = folder / "__init__.py", folder.with_name(f"{part}.py")
            yield from ((name, path) for path in paths if path.is_file())


def _is_shared(name: str, module: ModuleType | None) -> bool:
    top, file = name.partition(".")[0], str(getattr(module, "__dict__", {}).get("__file__"))
    is_ours = top in ("emma", "emma_cli", "emma_scenes", "emma_baselines", "__main__")
    return is_ours or top in sys.stdlib_module_names or file.startswith(LIBRARY_FOLDERS)


class ModelFolder:
    """The folder of a model's file. While it is active, `import helper` means the helper there."""

    def __init__(self, file: Path) -> None:
        if not file.is_file():
            raise BackboneError(f"The backbone file {file} does not exist.")
        self._file, self._folders = file, [str(file.parent)]
        self._modules: dict[str, ModuleType] = {}
        self._is_active = False

    def load(self) -> ModuleType:
        """Run the file afresh. Call it while the folder is active."""
        spec = spec_from_file_location(MODULE_PREFIX + short(hash_bytes(bytes(self._file))), self._file)
        assert spec is not None
        invalidate_caches()
        module = sys.modules[spec.name] = module_from_spec(spec)
        exec(compile(self._file.read_bytes(), self._file, "exec"), vars(module))
        return module

    def _provided(self) -> dict[str, ModuleType]:
        """The loaded modules whose names a file or package in this model's folders has."""
        paths = [path for folder in self._folders for path in Path(folder).glob("*")]
        packages = [path for path in paths if not path.suffix and any(path.glob("*.py"))]
        tops = {path.stem for path in paths if path.suffix == ".py"} | {path.stem for path in packages}
        tops = {top for top in tops if not _is_shared(top, sys.modules.get(top))}
        return {name: module for name, module in sys.modules.copy().items() if name.partition(".")[0] in tops}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Put other modules of the same names aside, another model's or the caller's, for the block."""
        if self._is_active:
            yield
            return
        callers_path = [entry for entry in sys.path if entry not in _lent_folders]
        for name, module in _lent_modules.items():
            if sys.modules.get(name) is module:
                del sys.modules[name]
        callers_modules = {name: sys.modules.pop(name) for name in self._provided()}
        sys.modules.update(self._modules)
        sys.path[:] = [*self._folders, *callers_path]
        # Cached bytecode goes by size and whole seconds, so it can outlive a quick edit.
        wrote, sys.dont_write_bytecode, self._is_active = sys.dont_write_bytecode, True, True
        try:
            yield
        finally:
            sys.dont_write_bytecode, self._is_active = wrote, False
            self._folders += [entry for entry in sys.path if entry not in (*self._folders, *callers_path)]
            self._modules = self._provided()
            sys.modules.update(callers_modules)
            lent = [folder for folder in self._folders if folder not in callers_path]
            sys.path[:] = [*callers_path, *lent]
            _lent_folders.clear()
            _lent_folders.update(lent)
            _lent_modules.clear()
            _lent_modules.update(self._modules)


def _note(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not _notes:
        return
    path, _, flags = arguments
    if not isinstance(path, int) and not flags & (os.O_WRONLY | os.O_CREAT):
        name = os.fsdecode(path)
        if not name.startswith(_NO_DATA) and not name.endswith(_CODE):
            _notes[-1].add(name)


@cache
def _listen() -> None:
    sys.addaudithook(_note)  # Python cannot remove one.


@contextmanager
def noting_reads(paths: set[str]) -> Iterator[None]:
    """Add to `paths` each file that Python opens for reading within the block, or tries to."""
    _listen()
    _notes.append(paths)
    try:
        yield
    finally:
        _notes.pop()


@lru_cache(maxsize=4096)
def _hash(path: str, *version: int) -> str:
    return hash_file(Path(path))


def file_hashes(paths: Iterable[str]) -> dict[str, str | None]:
    """The hash of each file as it is now, or None where there is none to read."""
    hashes: dict[str, str | None] = dict.fromkeys(sorted(paths))
    for path in hashes:
        if os.path.isfile(path) and os.access(path, os.R_OK):
            status = os.stat(path)
            hashes[path] = _hash(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return hashes


def outside_state(opened: Iterable[str], texts: set[str]) -> list[str]:
    """The content of the `opened` files, and of each file and variable that one of a model's `texts` names.

    Names count because libraries in C, such as HDF5's, open files out of Python's sight.
    """
    files = file_hashes({*opened, *(text for text in texts if not text.startswith(_NO_DATA))})
    variables = [ascii([name, os.environ[name]]) for name in sorted(texts & set(os.environ))]
    return [*filter(None, files.values()), *variables]
