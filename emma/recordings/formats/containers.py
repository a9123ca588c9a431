"""Finding an array by name in a NumPy, MATLAB or HDF5 file, without reading it whole.

HDF5 gives zeros for values that it cannot find, so links, other files and filters are checked first.
"""

import math
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import h5py
import numpy as np

from emma.errors import CaptureError, suggest
from emma.metrics.base import Array
from emma.recordings.formats.tuning import setting_of

_MATLAB_OBJECT = (
    "{}: {} is a MATLAB object, such as a string, categorical or table, which only MATLAB can read. "
    "Save it as numbers, or through cellstr."
)
_STRUCTS = (
    "{}: {} belongs to a struct array, with a struct for each record. Save the field that you need as one "
    "array, as in x = cat(3, records.csi)."
)


@dataclass(frozen=True, eq=False)
class StoredArray:
    """The array `name` of a file in the format `adapter`. `fetch` takes a slice for each axis of `shape`."""

    adapter: str
    name: str
    shape: tuple[int, ...]
    fetch: Callable[[tuple[Any, ...]], Array]
    chunks: tuple[int, ...] | None = None
    """The shape of the pieces that the file can only give whole."""
    neighbours: Sequence[str] = ()
    """The names of all arrays in the file."""
    attributes: Sequence[tuple[str, Any]] = ()
    """The HDF5 attributes of the array and of the groups around it that may be a receiver's settings."""
    other_files: Sequence[Path] = ()
    """The further files that hold its values, which HDF5 allows."""


def open_array(path: Path, wanted: str | None, scratch: Path) -> StoredArray:
    """The array `wanted` of a file, or its only one. A copy that streams may be put in `scratch`."""
    match path.suffix.lower():
        case ".npy":
            return _mapped("npy", "", path)
        case ".npz":
            return _open_npz(path, wanted, scratch)
        case ".mat":
            return _open_matlab(path, wanted, scratch)
    return _open_hdf5(path, wanted)


def _choose(path: Path, wanted: str | None, names: Iterable[str]) -> str:
    """The wanted name, or with None the only one. A member of a struct or group follows a slash or a dot."""
    names = list(names)
    listed = ", ".join(names[:20]) or "no array"
    if len(names) > 20:
        listed += " and more"
    if wanted is None and len(names) == 1:
        return names[0]
    if wanted is None:
        raise CaptureError(f"{path} holds {listed}; name one with --variable.")
    for name in (wanted.lstrip("/"), wanted.replace(".", "/")):
        if name in names:
            return name
    group = wanted.strip("/").replace(".", "/")
    if inside := [name for name in names if name.startswith(f"{group}/")]:
        raise CaptureError(
            f"{path}: '{wanted}' is a group of {len(inside)} arrays, such as {inside[0]}, and not one array. "
            "Name one of them. If each is a scene, save them as one array with numpy.stack, and their labels "
            "likewise, or give each a row of an index with a column variable."
        )
    raise CaptureError(f"{path} has no variable '{wanted}'; it holds {listed}. {suggest(wanted, names)}")


def _mapped(adapter: str, name: str, file: Path) -> StoredArray:
    try:
        shape = np.lib.format.open_memmap(file, "r").shape
    except ValueError as error:
        if "Python objects" not in str(error):
            raise
        raise ValueError(
            f"{name or 'it'} holds pickled Python objects, which could run code. "
            "Save it as an array of numbers or strings."
        ) from error
    # Mapped anew each time, so that pages already read do not stay resident.
    return StoredArray(adapter, name, shape, lambda index: np.array(np.load(file, mmap_mode="r")[index]))


def _open_npz(path: Path, wanted: str | None, scratch: Path) -> StoredArray:
    """An array of an .npz file, unpacked into `scratch`."""
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
        name = _choose(path, wanted, names)
        with (
            archive.open(f"{name}.npy") as member,
            tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy,
        ):
            shutil.copyfileobj(member, copy)
    return replace(_mapped("npy", name, Path(copy.name)), neighbours=names)


def _open_hdf5(path: Path, wanted: str | None) -> StoredArray:
    """An array of an HDF5 or MATLAB 7.3 file."""
    # MATLAB writes its axes in reverse; they are named here as MATLAB shows them.
    adapter, order = ("matlab", -1) if path.suffix.lower() == ".mat" else ("hdf5", 1)
    with h5py.File(path) as file:
        names = list(_array_names(file))
        if wanted is None and len({file.get(name) for name in names}) == 1:
            wanted = names[0]  # Links may give the only array several names.
        name = _choose(path, wanted, names)
        other_files, item = files_behind(file, name), file[name]
        shape, chunks, kind = item.shape[::order], item.chunks, item.attrs.get("MATLAB_class")
        if kind in (b"char", "char"):
            return _in_memory(name, _text_73(item))
        if kind in (b"cell", "cell"):
            cells = [_cell_73(item.file[reference]) for reference in item[()].T.flat]
            return _in_memory(name, _from_cells(path, name, cells).reshape(shape))
        if "MATLAB_object_decode" in item.attrs and kind not in (b"logical", "logical"):
            raise CaptureError(_MATLAB_OBJECT.format(path, name))
        if adapter == "matlab" and h5py.check_ref_dtype(item.dtype):
            raise CaptureError(_STRUCTS.format(path, name))
        owners = [item, *(file[str(group)] for group in PurePosixPath("/", name).parents)]
        attributes = [(key, owner.attrs[key]) for owner in owners for key in owner.attrs if setting_of(key)]

    def fetch(index: tuple[Any, ...]) -> Array:
        with h5py.File(path) as file:
            values: Array = np.asarray(file[name][index[::order]])
        return values if order == 1 else values.T

    return StoredArray(
        adapter, name, shape, fetch, chunks and chunks[::order], names, attributes, other_files
    )


def _text_73(item: Any) -> Array:
    return np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in item[()].T])


def _cell_73(item: Any) -> Array:
    if item.attrs.get("MATLAB_empty"):  # Such an array holds its shape in place of values.
        return np.empty(0)
    if not hasattr(item, "shape"):  # A struct, which is no value.
        return np.empty(1, object)
    is_text = item.attrs.get("MATLAB_class") in (b"char", "char")
    return _text_73(item) if is_text else np.array(item[()])


def _from_cells(path: Path, name: str, cells: list[Array]) -> Array:
    if any(cell.size > 1 or cell.dtype.kind not in "Ubiuf" for cell in cells):
        raise CaptureError(
            f"{path}: {name} is a cell array of arrays or structs. Save the values as one array, with cat."
        )
    return np.array([cell.item() if cell.size else "" for cell in cells], object)


def _in_memory(name: str, values: Array) -> StoredArray:
    return StoredArray("matlab", name, values.shape, values.__getitem__)


def _open_matlab(path: Path, wanted: str | None, scratch: Path) -> StoredArray:
    """An array of a MATLAB file of any version.

    Before version 7.3 a variable can only be read whole, so it is set aside in `scratch` in a form that
    streams.
    """
    from scipy.io import loadmat, whosmat
    from scipy.io.matlab import MatlabOpaque, MatReadError

    if h5py.is_hdf5(path):
        return _open_hdf5(path, wanted)

    def load(variable: str, as_declared: bool) -> dict[str, Any]:
        with warnings.catch_warnings(action="ignore", category=np.exceptions.ComplexWarning):
            return dict(_members(variable, loadmat(path, variable_names=[variable], mat_dtype=as_declared)))

    try:
        listed = whosmat(path)
    except MatReadError as error:
        raise ValueError(error) from error
    except TypeError:  # SciPy cannot list a file that holds an object, which has no shape.
        listed = [(name, (), "struct") for name in loadmat(path) if not name.startswith("__")]
    names = [name for top, _, kind in listed for name in (load(top, False) if kind == "struct" else [top])]
    if wanted not in names and "None" in names:  # SciPy's name for every object.
        raise CaptureError(_MATLAB_OBJECT.format(path, f"{wanted or 'a variable'} is missing, or"))
    name = _choose(path, wanted, names)
    # MATLAB stores whole doubles as integers. SciPy's `mat_dtype` undoes that, but drops imaginary parts.
    variable = name.split("/")[0]
    declared, values = load(variable, True)[name].dtype, load(variable, False)[name]
    if isinstance(values, MatlabOpaque) or not isinstance(values, np.ndarray):
        raise CaptureError(_MATLAB_OBJECT.format(path, name))
    if declared.names:
        raise CaptureError(_STRUCTS.format(path, name))
    if declared.kind == "O":
        return _in_memory(name, _from_cells(path, name, list(values.flat)).reshape(values.shape))
    if values.dtype.kind != "c":
        values = values.astype(declared, copy=False)
    elif declared.kind in "iu":
        pairs = np.empty(values.shape, [("real", declared), ("imag", declared)])
        pairs["real"], pairs["imag"] = values.real, values.imag
        values = pairs
    with tempfile.NamedTemporaryFile(dir=scratch, delete=False) as copy:
        np.save(copy, values, allow_pickle=False)
    return replace(_mapped("matlab", name, Path(copy.name)), neighbours=names)


def _members(name: str, owner: Any) -> Iterator[tuple[str, Any]]:
    """The variable `name` of `owner`, or if that is a single struct, everything inside it."""
    value = owner[name.rpartition("/")[2]]
    if type(value) is np.ndarray and value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _members(f"{name}/{field}", value.flat[0])
    else:
        yield name, value


class _Part(NamedTuple):
    """An array that a virtual dataset takes values from."""

    file_name: str
    name: str
    values: float
    """How many it gives, which is infinite if the dataset grows with it."""
    last_index: tuple[int, ...]
    """Of those that it gives. Empty if it gives all that it has."""


def _array_names(group: Any, above: tuple[Any, ...] = ()) -> Iterator[str]:
    """The names of the arrays and broken links in `group`. h5py's `visit` passes over every link."""
    for name in sorted(group):
        if name.startswith("#") and not above:  # MATLAB keeps the contents of its cells there.
            continue
        item = group.get(name)
        if item is None or isinstance(item, h5py.Dataset):
            yield name
        elif isinstance(item, h5py.Group) and item not in (*above, group):
            yield from (f"{name}/{inner}" for inner in _array_names(item, (*above, group)))


def files_behind(file: Any, name: str, above: tuple[Any, ...] = ()) -> list[Path]:
    """The files, other than the open `file`, that hold its array `name`. Refuses one that is not whole."""
    where, item = f"{file.filename}: {name}", file.get(name)
    if item is None:
        link = file.get(name, getlink=True)
        target = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
        raise CaptureError(
            f"{where} is a link to {target}, which is missing. Put it back, or correct the link."
        )
    if item in above:
        raise CaptureError(f"{where} is a virtual dataset that is its own part. Save it as a plain array.")
    files = [Path(item.file.filename)]
    filters, parts, external = _storage_of(item)
    for code, title in filters:
        if not h5py.h5z.filter_avail(code):
            named = f"{code} {title.decode(errors='replace')[:40]}".strip()
            raise CaptureError(
                f"{where} is compressed with the HDF5 filter {named}, which needs a plugin. Install the "
                "package hdf5plugin and set HDF5_PLUGIN_PATH to its folder plugins, or save it with gzip."
            )
    if parts is not None:
        files += _virtual_files(item, parts, where, above)
    files += _raw_files(item, external, where)
    return [path for path in dict.fromkeys(files) if not path.samefile(file.filename)]


def _storage_of(item: Any) -> tuple[list[tuple[int, bytes]], list[_Part] | None, list[tuple[str, int, int]]]:
    """An array's filters, virtual parts and external files.

    Plain values only: HDF5 crashes at exit if a traceback still holds a virtual dataset's settings.
    """
    own, settings = h5py.Dataset(item.id), item.id.get_create_plist()
    filters = [settings.get_filter(number)[::3] for number in range(settings.get_nfilters())]
    parts = [_part(*mapping) for mapping in own.virtual_sources()] if own.is_virtual else None
    return filters, parts, own.external or []


def _part(target: Any, file_name: str, name: str, source: Any) -> _Part:
    is_slice = source.get_select_type() == h5py.h5s.SEL_HYPERSLABS
    try:
        last_index = source.get_select_bounds()[1] if is_slice else ()
        return _Part(file_name, name, target.get_select_npoints(), last_index)
    except RuntimeError:  # An unlimited selection has neither bounds nor a count.
        return _Part(file_name, name, math.inf, ())


def _virtual_files(item: Any, parts: list[_Part], where: str, above: tuple[Any, ...]) -> Iterator[Path]:
    own = Path(item.file.filename)
    for part in parts:
        # These are the places where HDF5 looks, in its order.
        stated = Path(own.name if part.file_name == "." else part.file_name)
        relative = stated.name if stated.is_absolute() else stated
        places = (own.parent / stated, own.parent / relative, Path(relative), own.resolve().parent / relative)
        about = f"{where} is a virtual dataset, and its part {stated}:{part.name}"
        if not (path := next(filter(Path.is_file, places), None)):
            raise CaptureError(f"{about} is missing. Put that file back.")
        with h5py.File(path) as file:
            if not isinstance(found := file.get(part.name), h5py.Dataset):
                raise CaptureError(f"{about} is missing. Put that array back.")
            if any(index >= size for index, size in zip(part.last_index, found.shape, strict=False)):
                raise CaptureError(f"{about} is cut short, to the shape {found.shape}. Put it back whole.")
            yield from (path, *files_behind(file, part.name, (*above, item)))
    if sum(part.values for part in parts) < item.size:
        raise CaptureError(
            f"{where} is a virtual dataset whose parts do not fill its shape {item.shape}. "
            "Make it again with all of its parts, or with a smaller shape."
        )


def _raw_files(item: Any, external: list[tuple[str, int, int]], where: str) -> Iterator[Path]:
    folder, left = Path(item.file.filename).parent, item.nbytes
    for name, offset, size in external:
        # Unlike a link's target, such a file is looked for in the working directory alone.
        path, beside = Path(name), folder / name
        if beside.is_file() and not (path.is_file() and path.samefile(beside)):
            raise CaptureError(
                f"{where} is stored in the external file {name}, which HDF5 finds only from {folder}. "
                "Run the command in that folder."
            )
        if not path.is_file() or path.stat().st_size < offset + min(size, left):
            raise CaptureError(
                f"{where} is stored in the external file {name}, which is missing or cut short. Put it back."
            )
        yield path
        if (left := left - size) <= 0:
            return
