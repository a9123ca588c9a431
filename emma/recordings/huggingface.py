"""A release as a dataset for the Hugging Face hub: typed Parquet, a card and Croissant 1.1."""

import io
import json
import logging
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from ruamel.yaml import YAML

from emma import __version__
from emma.datasets.release import Release
from emma.datasets.shards import Shard
from emma.errors import UsageError
from emma.files import StrPath, write_atomic
from emma.recordings.export import exporting, open_public
from emma.schemas.release import DatasetEntry, ExportManifest
from emma.text import as_markdown, is_web_address

_FILE_BYTES = 1 << 28
_MAX_LICENCE_LENGTH = 200

_SUMMARY = (
    "Multi-antenna I/Q with labels, from EMMA, the benchmark for radio foundation models. A model is scored "
    "on a place, receiver or band that its head never saw."
)
_HUB_LICENCES = """
    afl-3.0 agpl-3.0 apache-2.0 apple-amlr apple-ascl artistic-2.0 bigcode-openrail-m
    bigscience-bloom-rail-1.0 bigscience-openrail-m bsd bsd-2-clause bsd-3-clause bsd-3-clause-clear bsl-1.0
    c-uda cc cc-by-2.0 cc-by-2.5 cc-by-3.0 cc-by-4.0 cc-by-nc-2.0 cc-by-nc-3.0 cc-by-nc-4.0 cc-by-nc-nd-3.0
    cc-by-nc-nd-4.0 cc-by-nc-sa-2.0 cc-by-nc-sa-3.0 cc-by-nc-sa-4.0 cc-by-nd-4.0 cc-by-sa-3.0 cc-by-sa-4.0
    cc0-1.0 cdla-permissive-1.0 cdla-permissive-2.0 cdla-sharing-1.0 creativeml-openrail-m
    deepfloyd-if-license ecl-2.0 epl-1.0 epl-2.0 etalab-2.0 eupl-1.1 eupl-1.2
    fair-noncommercial-research-license gemma gfdl gpl gpl-2.0 gpl-3.0 grok2-community h-research
    intel-research isc lgpl lgpl-2.1 lgpl-3.0 lgpl-lr llama2 llama3 llama3.1 llama3.2 llama3.3 llama4
    lppl-1.3c mit mpl-2.0 ms-pl ncsa odbl odc-by ofl-1.1 openmdw-1.0 openmdw-1.1 openrail openrail++ osl-3.0
    pddl postgresql unknown unlicense wtfpl zlib
"""
"""The hub refuses a card with any other `license` but `other`. See hf.co/docs/hub/repositories-licenses."""
_CARD = """\
---
{header}---
# {name}

{summary}
It was exported by EMMA {version}, under this licence: {licence}

```python
from datasets import load_dataset

scenes = load_dataset("PATH", "{first}", split="dev")
```

| Configuration | Scenes | Samples | Tasks, and what they hold out | Origin |
|---|---|---|---|---|
{datasets}

| Column | Content |
|---|---|
| `iq` | Samples of shape (antennas, 2, N), with I before Q. Divide int16 by 32768 for a full scale of 1 |
| `iq` of frames | The same, of shape (antennas, 2, frames, bins) |
| `label__<name>` | A number, or text; flags, lists, positions and boxes are JSON. Null without a label |
| `environment`, `band`, `receiver`, `group`, `group__<axis>` | The groups that are held out in turn |
| `snr_db`, `metadata` | The signal-to-noise ratio if it is known, and all else about the scene as JSON |
| `scene_id`, `seed`, `iq_hash`, `content_hash` | What identifies the scene in the release |

Train and dev share their groups, so a score on dev is out of distribution only if its group was left out of
training.
"""

_TERMS = (
    "arrayShape citeAs column containedIn equivalentProperty extract field fileObject fileProperty fileSet "
    "format includes isArray isLiveDataset jsonPath key md5 parentField path recordSet references regex "
    "repeated replace samplingRate separator source subField transform"
)
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: {"@id": f"cr:{term}", "@type": "@json"} for term in ("data", "examples")},
    **{term: {"@container": "@language"} for term in ("name", "description")},
    **{term: f"cr:{term}" for term in _TERMS.split()},
}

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
    stated = _publication(licence, url, creators, organizations, published)
    for entry in release.manifest.datasets:
        terms = entry.capture.licence if entry.capture else None
        if licence and terms and _licence_id(licence) not in (_licence_id(terms), "other"):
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
            _origin(entry),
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
            metadata = json.dumps(_croissant(release, schemas, stated), indent=2) + "\n"
            write_atomic(staging / "croissant.json", metadata.encode())
        write_atomic(staging / "README.md", _dataset_card(release, schemas, licence).encode())
        names = [path.relative_to(staging).as_posix() for path in staging.rglob("[!.]*") if path.is_file()]
        manifest = ExportManifest(
            data_release_hash=release.content_hash, indexes={}, files=sorted(names), format="huggingface"
        )
        manifest.save(staging)
    return manifest


def _shape(entry: DatasetEntry) -> list[int]:
    return [entry.num_rx, 2, *([entry.frames.frames, entry.frames.bins] if entry.frames else [entry.samples])]


def _typed(shard: Shard) -> pa.Table:
    # `source` is a path on the importer's machine, which no hash covers.
    table = shard.table([name for name in shard.column_names() if name != "source"])
    entry = shard.entry
    values = np.frombuffer(b"".join(table["iq"].to_pylist()), np.dtype(entry.dtype).newbyteorder("<"))
    if entry.frames:
        values = entry.frames.unflattened(values.reshape(-1, entry.samples)).ravel()
    samples = pa.array(values)
    for size in reversed(_shape(entry)):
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


def _summary(release: Release) -> str:
    return f"{_SUMMARY} This is the release {release.content_hash}."


def _origin(entry: DatasetEntry) -> str:
    """Where the scenes come from, with their makers' credit and terms."""
    if not (capture := entry.capture):
        return f"Simulated by {entry.generator} {entry.commit}."
    stated = {"Source": capture.source, "Credit": capture.credit, "The makers' terms": capture.licence}
    known = [f"{name}: {text.rstrip('.')}." for name, text in stated.items() if text]
    return " ".join(known) or "The release does not say who recorded them, or on what terms."


def _licence_id(licence: str) -> str:
    """A licence's name in the hub's spelling: `CC BY 4.0` becomes `cc-by-4.0`."""
    return "-".join(re.findall(r"[a-z0-9.]+", licence.lower())) or "other"


def _licence_keys(licence: str) -> dict[str, str]:
    if is_web_address(licence):
        return {"license": "other", "license_name": "other", "license_link": licence}
    for spelling in (licence.lower(), _licence_id(licence)):
        if spelling in _HUB_LICENCES.split():
            return {"license": spelling}
    return {"license": "other", "license_name": _licence_id(licence)}


def _feature(entry: DatasetEntry, column: pa.Field) -> dict[str, object]:
    """With `array3_d` or `array4_d`, `datasets` gives a scene as one array."""
    if column.name == "iq":
        array = {"shape": _shape(entry), "dtype": entry.dtype}
        return {"name": "iq", "dtype": {f"array{len(_shape(entry))}_d": array}}
    return {"name": column.name, "dtype": "float64" if column.type == pa.float64() else "string"}


def _dataset_card(release: Release, schemas: Mapping[str, pa.Schema], licence: str) -> str:
    manifest, header = release.manifest, io.StringIO()
    configs = [
        {
            "config_name": entry.dataset_id,
            "data_files": [
                {"split": split.value, "path": f"{entry.dataset_id}/{split}-*.parquet"}
                for split in release.parts(entry.dataset_id)
            ],
        }
        for entry in manifest.datasets
    ]
    infos = [
        {
            "config_name": entry.dataset_id,
            "features": [_feature(entry, own) for own in schemas[entry.dataset_id]],
        }
        for entry in manifest.datasets
    ]
    YAML().dump(
        {
            "pretty_name": manifest.release_id,
            **_licence_keys(licence),
            "tags": ["radio", "iq"],
            "configs": configs,
            "dataset_info": infos,
        },
        header,
    )
    return _CARD.format(
        header=header.getvalue(),
        name=manifest.release_id,
        summary=_summary(release),
        version=__version__,
        licence=as_markdown(licence),
        first=manifest.recipes[0],
        datasets="\n".join(_table_row(release, entry) for entry in manifest.datasets),
    )


def _table_row(release: Release, entry: DatasetEntry) -> str:
    plans = {
        key: plan for key, plan in release.manifest.tasks.items() if entry.dataset_id in plan.dataset_ids
    }
    stated = entry.frames.model_dump(exclude_defaults=True) if entry.frames else {}
    axes = "".join(f"; {name} {value}" for name, value in stated.items())
    cells = (
        entry.dataset_id,
        ", ".join(f"{part.count:,} {split}" for split, part in release.parts(entry.dataset_id).items()),
        " x ".join(f"{size:,}" for size in _shape(entry)) + f", {entry.dtype}{axes}",
        ", ".join(f"{key} ({', '.join(plan.folds)})" for key, plan in plans.items()),
        _origin(entry),
    )
    return f"| {' | '.join(map(as_markdown, cells))} |"


def _field(entry: DatasetEntry, column: pa.Field) -> dict[str, Any]:
    kind: dict[str, Any] = {"dataType": "cr:Float64" if column.type == pa.float64() else "sc:Text"}
    if column.name == "iq":
        shape = ",".join(map(str, _shape(entry)))
        kind = {"dataType": f"cr:{entry.dtype.capitalize()}", "isArray": True, "arrayShape": shape}
    source = {"fileSet": {"@id": f"files/{entry.dataset_id}"}, "extract": {"column": column.name}}
    return {"@type": "cr:Field", "@id": f"{entry.dataset_id}/{column.name}", **kind, "source": source}


def _publication(
    licence: str | None,
    url: str | None,
    creators: Sequence[str],
    organizations: Sequence[str],
    published: str | None,
) -> dict[str, Any] | None:
    """What Croissant requires and only the publisher knows; None if they gave no more than a licence."""
    makers = [{"@type": "sc:Person", "name": name} for name in creators]
    makers += [{"@type": "sc:Organization", "name": name} for name in organizations]
    if not (url or makers or published):
        return None
    if not (licence and url and makers and published):
        raise UsageError("Croissant needs --licence, --url, --published, and --creator or --organization.")
    if not is_web_address(url):
        raise UsageError("--url takes the dataset's web address, which starts with https://.")
    try:
        day = date.fromisoformat(published)
    except ValueError:
        raise UsageError(f"--published takes a date as YYYY-MM-DD, not '{published}'.") from None
    terms = licence if is_web_address(licence) else {"@type": "sc:CreativeWork", "name": licence}
    return {"license": terms, "url": url, "creator": makers, "datePublished": day.isoformat()}


def _croissant(release: Release, schemas: Mapping[str, pa.Schema], stated: dict[str, Any]) -> dict[str, Any]:
    """A record set for each dataset, with its entry in `schemas`. The publisher `stated` the rest."""
    entries = release.manifest.datasets
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": release.manifest.release_id,
        "description": _summary(release),
        **stated,
        "version": f"{release.manifest.version.value.removeprefix('v')}.0",
        "distribution": [
            {
                "@type": "cr:FileSet",
                "@id": f"files/{entry.dataset_id}",
                "encodingFormat": "application/x-parquet",
                "includes": f"{entry.dataset_id}/*.parquet",
            }
            for entry in entries
        ],
        "recordSet": [
            {
                "@type": "cr:RecordSet",
                "@id": entry.dataset_id,
                "description": _origin(entry),
                "key": {"@id": f"{entry.dataset_id}/scene_id"},
                "field": [_field(entry, column) for column in schemas[entry.dataset_id]],
            }
            for entry in entries
        ],
    }
