"""Where an HDF5 array's values are: behind links, in other files, or under a filter.

HDF5 gives zeros for values that it cannot find, so each place is checked before any is read.
"""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from emma.errors import CaptureError


class _Part(NamedTuple):
    """An array that a virtual dataset takes values from."""

    file_name: str
    name: str
    values: float
    """How many it gives, which is infinite if the dataset grows with it."""
    last_index: tuple[int, ...]
    """Of those that it gives. Empty if it gives all that it has."""


class _Storage(NamedTuple):
    filters: list[tuple[int, bytes]]
    virtual: list[_Part] | None
    external: list[tuple[str, int, int]]


def array_names(group: Any, above: tuple[Any, ...] = ()) -> Iterator[str]:
    """The names of the arrays and broken links in `group`. h5py's `visit` passes over every link."""
    import h5py

    for name in sorted(group):
        if name.startswith("#") and not above:  # MATLAB keeps the contents of its cells there.
            continue
        item = group.get(name)
        if item is None or isinstance(item, h5py.Dataset):
            yield name
        elif isinstance(item, h5py.Group) and item not in (*above, group):
            yield from (f"{name}/{inner}" for inner in array_names(item, (*above, group)))


def files_behind(file: Any, name: str, above: tuple[Any, ...] = ()) -> list[Path]:
    """The files, other than the open `file`, that hold its array `name`. Refuses one that is not whole."""
    import h5py

    where, item = f"{file.filename}: {name}", file.get(name)
    if item is None:
        link = file.get(name, getlink=True)
        target = f"{link.filename}:{link.path}" if isinstance(link, h5py.ExternalLink) else link.path
        raise CaptureError(
            f"{where} is a link to {target}, which is missing. Put it back, or correct the link."
        )
    if item in above:
        raise CaptureError(f"{where} is a virtual dataset that is its own part. Save it as a plain array.")
    storage, files = _storage_of(item), [Path(item.file.filename)]
    for code, title in storage.filters:
        if not h5py.h5z.filter_avail(code):
            named = f"{code} {title.decode(errors='replace')[:40]}".strip()
            raise CaptureError(
                f"{where} is compressed with the HDF5 filter {named}, which needs a plugin. Install the "
                "package hdf5plugin and set HDF5_PLUGIN_PATH to its folder plugins, or save it with gzip."
            )
    if storage.virtual is not None:
        files += _virtual_files(item, storage.virtual, where, above)
    files += _raw_files(item, storage.external, where)
    return [path for path in dict.fromkeys(files) if not path.samefile(file.filename)]


def _storage_of(item: Any) -> _Storage:
    """Plain values only: HDF5 crashes at exit if a traceback still holds a virtual dataset's settings."""
    import h5py

    own, settings = h5py.Dataset(item.id), item.id.get_create_plist()
    filters = [settings.get_filter(number)[::3] for number in range(settings.get_nfilters())]
    virtual = [_part(*mapping) for mapping in own.virtual_sources()] if own.is_virtual else None
    return _Storage(filters, virtual, own.external or [])


def _part(target: Any, file_name: str, name: str, source: Any) -> _Part:
    import h5py

    is_slice = source.get_select_type() == h5py.h5s.SEL_HYPERSLABS
    try:
        last_index = source.get_select_bounds()[1] if is_slice else ()
        return _Part(file_name, name, target.get_select_npoints(), last_index)
    except RuntimeError:  # An unlimited selection has neither bounds nor a count.
        return _Part(file_name, name, math.inf, ())


def _virtual_files(item: Any, parts: list[_Part], where: str, above: tuple[Any, ...]) -> Iterator[Path]:
    import h5py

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
