"""The dataset card: the header that the hub and `datasets` read, and a page for people."""

import io
import re
from collections.abc import Mapping

import pyarrow as pa
from ruamel.yaml import YAML

from emma import __version__
from emma.datasets.release import Release
from emma.schemas.release import DatasetEntry
from emma.text import as_markdown, is_web_address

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
| `label__<name>` | A number, or text; flags, lists and boxes are JSON. Null where the scene is unlabelled |
| `environment`, `band`, `receiver`, `group`, `group__<axis>` | The groups that are held out in turn |
| `snr_db`, `metadata` | The signal-to-noise ratio if it is known, and all else about the scene as JSON |
| `scene_id`, `seed`, `iq_hash`, `content_hash` | What identifies the scene in the release |

Train and dev share their groups, so a score on dev is out of distribution only if its group was left out of
training.
"""


def summary(release: Release) -> str:
    return f"{_SUMMARY} This is the release {release.content_hash}."


def origin(entry: DatasetEntry) -> str:
    """Where the scenes come from, with their makers' credit and terms."""
    if not (capture := entry.capture):
        return f"Simulated by {entry.generator} {entry.commit}."
    stated = {"Source": capture.source, "Credit": capture.credit, "The makers' terms": capture.licence}
    known = [f"{name}: {text.rstrip('.')}." for name, text in stated.items() if text]
    return " ".join(known) or "The release does not say who recorded them, or on what terms."


def licence_id(licence: str) -> str:
    """A licence's name in the hub's spelling: `CC BY 4.0` becomes `cc-by-4.0`."""
    return "-".join(re.findall(r"[a-z0-9.]+", licence.lower())) or "other"


def _licence_keys(licence: str) -> dict[str, str]:
    if is_web_address(licence):
        return {"license": "other", "license_name": "other", "license_link": licence}
    for spelling in (licence.lower(), licence_id(licence)):
        if spelling in _HUB_LICENCES.split():
            return {"license": spelling}
    return {"license": "other", "license_name": licence_id(licence)}


def _feature(entry: DatasetEntry, column: pa.Field) -> dict[str, object]:
    """With `array3_d`, `datasets` gives a scene as one array."""
    if column.name == "iq":
        array = {"shape": [entry.num_rx, 2, entry.samples], "dtype": entry.dtype}
        return {"name": "iq", "dtype": {"array3_d": array}}
    return {"name": column.name, "dtype": "float64" if column.type == pa.float64() else "string"}


def dataset_card(release: Release, schemas: Mapping[str, pa.Schema], licence: str) -> str:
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
        summary=summary(release),
        version=__version__,
        licence=as_markdown(licence),
        first=manifest.recipes[0],
        datasets="\n".join(_table_row(release, entry) for entry in manifest.datasets),
    )


def _table_row(release: Release, entry: DatasetEntry) -> str:
    plans = {
        key: plan for key, plan in release.manifest.tasks.items() if entry.dataset_id in plan.dataset_ids
    }
    cells = (
        entry.dataset_id,
        ", ".join(f"{part.count:,} {split}" for split, part in release.parts(entry.dataset_id).items()),
        f"{entry.num_rx} x 2 x {entry.samples:,}, {entry.dtype}",
        ", ".join(f"{key} ({', '.join(plan.folds)})" for key, plan in plans.items()),
        origin(entry),
    )
    return f"| {' | '.join(map(as_markdown, cells))} |"
