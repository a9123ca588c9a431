"""Parquet whose samples are typed arrays, which `datasets` loads without EMMA."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from emma.datasets.release import Release
from emma.datasets.shards import Shard
from emma.errors import UsageError
from emma.files import StrPath, write_atomic
from emma.recordings.export import exporting, open_public
from emma.recordings.huggingface.card import dataset_card, licence_id, origin
from emma.recordings.huggingface.croissant import croissant, publication
from emma.schemas.release import ExportManifest

_FILE_BYTES = 1 << 28
_MAX_LICENCE_LENGTH = 200

log = logging.getLogger(__name__)


def export_huggingface(
    data: StrPath | Release,
    output: StrPath,
    licence: str | None = None,
    *,
    url: str | None = None,
    creators: Sequence[str] = (),
    organizations: Sequence[str] = (),
    published: str | None = None,
) -> ExportManifest:
    """Write a public release to the folder `output`, with a dataset card. Nothing is uploaded.

    Each dataset becomes a configuration. `licence` is one of the hub's identifiers, a name or an address.
    Croissant metadata is added if the dataset's `url`, its `creators` or `organizations`, and the date when
    it is `published` are given.
    """
    release = open_public(data)
    if licence is not None and not (
        licence.strip() and licence.isprintable() and len(licence) <= _MAX_LICENCE_LENGTH
    ):
        raise UsageError(
            f"--licence takes one line of up to {_MAX_LICENCE_LENGTH} characters, such as cc-by-4.0."
        )
    stated = publication(licence, url, creators, organizations, published)
    for entry in release.manifest.datasets:
        terms = entry.capture.licence if entry.capture else None
        if licence and terms and licence_id(licence) not in (licence_id(terms), "other"):
            raise UsageError(
                f"The makers' terms for {entry.dataset_id} are '{terms}', so the card cannot say {licence}. "
                "Give --licence other, and it lists each dataset's own terms."
            )
    if licence is None:
        log.warning("No --licence was given, so the card says that it is unknown.")
    for entry in (entry for entry in release.manifest.datasets if entry.capture):
        log.warning(
            "%s holds imported recordings. Publish it only if their owners allow that. %s",
            entry.dataset_id,
            origin(entry),
        )
    licence, schemas = (licence or "unknown").strip(), {}
    with exporting(release, output) as staging:
        for entry in release.manifest.datasets:
            (staging / entry.dataset_id).mkdir()
            for split in entry.parts:
                shards = release.shards(entry.dataset_id, split)
                step = max(_FILE_BYTES // (entry.shard_scenes * entry.scene_bytes), 1)
                for number, start in enumerate(range(0, len(shards), step)):
                    path = staging / entry.dataset_id / f"{split}-{number:05d}.parquet"
                    schemas[entry.dataset_id] = _write(shards[start : start + step], path)
        if stated:
            metadata = json.dumps(croissant(release, schemas, stated), indent=2) + "\n"
            write_atomic(staging / "croissant.json", metadata.encode())
        write_atomic(staging / "README.md", dataset_card(release, schemas, licence).encode())
        names = [path.relative_to(staging).as_posix() for path in staging.rglob("[!.]*") if path.is_file()]
        manifest = ExportManifest(
            data_release_hash=release.content_hash, indexes={}, files=sorted(names), format="huggingface"
        )
        manifest.save(staging)
    return manifest


def _typed(shard: Shard) -> pa.Table:
    # `source` is a path on the importer's machine, which no hash covers.
    table = shard.table([name for name in shard.column_names() if name != "source"])
    entry = shard.entry
    samples = pa.array(
        np.frombuffer(b"".join(table["iq"].to_pylist()), np.dtype(entry.dtype).newbyteorder("<"))
    )
    for size in (entry.samples, 2, entry.num_rx):
        samples = pa.FixedSizeListArray.from_arrays(samples, size)
    return table.drop_columns("iq").append_column("iq", samples).replace_schema_metadata()


def _write(shards: list[Shard], path: Path) -> pa.Schema:
    """Each shard becomes a row group, which is what a stream reads at a time."""
    first = _typed(shards[0])
    with pq.ParquetWriter(path, first.schema, compression="zstd", write_page_index=True) as writer:
        writer.write_table(first)
        for shard in shards[1:]:
            writer.write_table(_typed(shard))
    return first.schema
