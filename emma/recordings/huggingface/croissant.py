"""Croissant 1.1 metadata: which files hold each dataset, and the type of each column."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

import pyarrow as pa

from emma.datasets.release import Release
from emma.errors import UsageError
from emma.recordings.huggingface.card import origin, summary
from emma.schemas.release import DatasetEntry
from emma.text import is_web_address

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


def _field(entry: DatasetEntry, column: pa.Field) -> dict[str, Any]:
    kind: dict[str, Any] = {"dataType": "cr:Float64" if column.type == pa.float64() else "sc:Text"}
    if column.name == "iq":
        shape = f"{entry.num_rx},2,{entry.samples}"
        kind = {"dataType": f"cr:{entry.dtype.capitalize()}", "isArray": True, "arrayShape": shape}
    source = {"fileSet": {"@id": f"files/{entry.dataset_id}"}, "extract": {"column": column.name}}
    return {"@type": "cr:Field", "@id": f"{entry.dataset_id}/{column.name}", **kind, "source": source}


def publication(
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


def croissant(release: Release, schemas: Mapping[str, pa.Schema], stated: dict[str, Any]) -> dict[str, Any]:
    """A record set for each dataset, whose files have its entry in `schemas`. `publication` is `stated`."""
    entries = release.manifest.datasets
    return {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.1",
        "name": release.manifest.release_id,
        "description": summary(release),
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
                "description": origin(entry),
                "key": {"@id": f"{entry.dataset_id}/scene_id"},
                "field": [_field(entry, column) for column in schemas[entry.dataset_id]],
            }
            for entry in entries
        ],
    }
