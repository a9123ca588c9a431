"""A release exported for the hub, read back by the libraries that users have."""

from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import yaml

from emma.datasets import EMMADataset, Release, generate
from emma.errors import UsageError
from emma.recordings import export_huggingface
from support import ROOT, contents, emma, small_recipe, write

STORED = ROOT / "tests/formats/v2"
ABOUT = "--url https://example.org/set --organization 'A lab' --published 2026-01-31"


def header(folder="hub"):
    return yaml.safe_load(Path(folder, "README.md").read_text().split("---\n")[1])


def expected(data, name, split):
    """By scene id, the samples at full scale and the labels."""
    scenes = EMMADataset(data, name, split)
    labels = {f"label__{label}": scenes.labels(label) for label in scenes.entry.labels}
    return {
        scene: (scenes.iq(n).tolist(), {key: cells[n] for key, cells in labels.items()})
        for n, scene in enumerate(scenes.scene_ids)
    }


def found(records, scale):
    return {
        record["scene_id"]: (
            (np.array(record["iq"]) / scale).tolist(),
            {key: value for key, value in record.items() if key.startswith("label__")},
        )
        for record in records
    }


@pytest.mark.filterwarnings("ignore:ConjunctiveGraph", "ignore:The inplace keyword")
def test_datasets_and_mlcroissant_give_the_releases_samples_and_labels(monkeypatch, caplog):
    datasets, mlcroissant = pytest.importorskip("datasets"), pytest.importorskip("mlcroissant")
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr("emma.datasets.shards._MAX_SHARD_SCENES", 4)
    monkeypatch.setattr("emma.recordings.huggingface._FILE_BYTES", 8 * 4 * 2 * 64 * 2)
    generate(
        [small_recipe(train=20, dev=10, samples=64), small_recipe("S2T", 8, 8, samples=160)], "data", jobs=1
    )
    write("index.csv", "path,group,kind\n" + "".join(f"{n}.npy,g{n % 2},k{n // 2}\n" for n in range(4)))
    for number in range(4):
        np.save(f"{number}.npy", np.random.default_rng(number).standard_normal(64).astype("f4").view("c8"))
    emma("import index.csv --classify kind --window 16 --name floats -o floats")
    for data, name, scale in (
        ("data", "EMMA-LOC-mini", 32768),
        ("data", "EMMA-S2T-mini", 32768),
        ("floats", "floats", 1),
    ):
        emma(f"export {data} --format huggingface --licence CC-BY-4.0 {ABOUT} -o {data}-hub")
        for is_streamed in (False, True):
            loaded = datasets.load_dataset(f"{data}-hub", name, streaming=is_streamed, cache_dir="cache")
            assert set(loaded) == ({"train", "dev"} if data == "data" else {"dev"})
            for split, records in loaded.items():
                assert found(records, scale) == expected(data, name, split)
                assert records.features["iq"].dtype == ("int16" if data == "data" else "float32")
        described = mlcroissant.Dataset(f"{data}-hub/croissant.json")
        about = described.metadata
        assert (about.license[0].name, about.creators[0].name) == ("CC-BY-4.0", "A lab")
        assert (about.url, about.date_published.day) == ("https://example.org/set", 31)
        assert not about.issues.errors
        records = [
            {
                key.partition("/")[2]: value.decode() if isinstance(value, bytes) else value
                for key, value in own.items()
            }
            for own in described.records(name)
        ]
        assert found(records, scale) == expected(data, name, "all")
    assert len(list(Path("data-hub/EMMA-LOC-mini").iterdir())) == 3 + 2 and "not standard" not in caplog.text


@pytest.mark.parametrize(
    ("option", "keys"),
    [
        ("--licence MIT", {"license": "mit"}),
        (
            "--license https://example.org/terms",
            {"license": "other", "license_link": "https://example.org/terms"},
        ),
        ("--licence 'Ours: [a](b) #1'", {"license": "other", "license_name": "ours-a-b-1"}),
        ("--licence 'CC BY 4.0'", {"license": "cc-by-4.0"}),
        ("--licence GPL-2.0-or-later", {"license": "other", "license_name": "gpl-2.0-or-later"}),
        ("", {"license": "unknown"}),
    ],
)
def test_the_card_has_the_licence_that_the_user_names(option, keys):
    printed = emma(f"export {{}} --format huggingface {option} -o hub", STORED / "data")
    assert keys.items() <= header().items() and "[a](b)" not in Path("hub/README.md").read_text()
    assert ("No --licence" in printed.stderr) == (not option) and "recordings" not in printed.stderr


def test_croissant_is_written_only_with_all_that_it_requires():
    export = f"export {STORED}/data --format huggingface -o hub --licence mit"
    assert "--published" in emma(f"{export} --url https://example.org --creator Ada", code=2).stderr
    emma(f"{export} {ABOUT} --published soon", code=2)
    emma(export)
    assert not Path("hub/croissant.json").exists()


def test_the_card_cannot_change_the_makers_licence():
    release = Release.open(STORED / "real")
    release.manifest.datasets[0].capture.licence = "CC BY-NC-SA 4.0"
    with pytest.raises(UsageError, match="--licence other"):
        export_huggingface(release, "hub", "mit")


def test_imported_recordings_get_a_warning_and_lose_their_local_paths():
    printed = emma("export {} --format huggingface --licence mit -o hub", STORED / "real")
    assert "only if their owners allow" in printed.stderr
    assert "source" not in pq.read_schema(next(Path("hub").rglob("*.parquet"))).names
    first = contents("hub")
    emma("export {} -o hub", STORED / "real")
    emma("export {} --format huggingface --licence mit -o hub", STORED / "real")
    assert contents("hub") == first


def test_a_holdout_and_a_licence_that_cannot_apply_are_refused():
    emma("export {} --format huggingface -o hub", STORED / "vault", code=5)
    emma("export {} --licence mit -o hub", STORED / "data", code=2)
    emma("export {} --format huggingface --licence {} -o hub", STORED / "data", "a\nconfigs: []", code=2)
    assert not Path("hub").exists()
