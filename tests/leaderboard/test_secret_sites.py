"""A holdout at sites that nobody has seen."""

import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from emma.datasets import Release
from emma.primitives import Split
from emma.scoring.frame import ScoredScenes
from emma.scoring.scorer import score
from emma.sites import Pack, trace_site
from places import COARSE, needs_sionna, site_recipe, written_site
from support import TINY, contents, emma, emma_json, flip_byte, read_json, write

STEWARD = "--sealed vault --board board --key steward.key"
TRACING = "emma.datasets.holdout.trace_site"


def heard_at(folder):
    tables = (pq.read_table(path, columns=["metadata"]) for path in Path(folder).glob("*/*.parquet"))
    scenes = [json.loads(text)["scene"] for table in tables for text in table["metadata"].to_pylist()]
    return {scene["site"]: scene["environment"] for scene in scenes}


@needs_sionna
def test_a_holdout_has_new_sites_and_is_audited_from_the_published_packs(monkeypatch):
    for kind in ("street_grid", "factory_hall"):
        emma(f"site trace {kind} {COARSE} -o {kind}.site")
    packs = ["street_grid.site", "factory_hall.site", written_site("mine", (-80, 10, 0))]
    for name in ("steward", "guest"):
        emma("steward keygen -o {}.key", name)
    seal = f"steward seal {site_recipe(packs)} --public data {STEWARD} --count 60 --member guest.key.pub"
    emma(f"{seal} --open-site mine")
    monkeypatch.setattr(TRACING, None)  # Only sealing and --retrace need Sionna.
    monkeypatch.setattr("emma.datasets.sites._MAX_LOADED", 0)

    seen, held = heard_at("data"), heard_at("vault")
    secret = held.keys() - seen.keys()
    assert sorted(held[name] for name in secret) == ["factory_hall", "street_grid"] and len(held) == 3
    for name in secret:
        new, old = Pack.read(f"vault/sites/{name}.site").header, Pack.read(f"{held[name]}.site").header
        assert not set(new.walls_dm) & set(old.walls_dm)
    for pack in packs:
        Path(pack).unlink()
    emma("verify vault --regenerate")
    emma(f"steward unseal {STEWARD} -o blind")
    emma("predict --data data --blind blind --backbone {} -o run", TINY)
    emma("write run -o bundles")
    emma("submit bundles --name tiny --submitter guest --key guest.key -o submission")
    emma("score submission --data vault --board board --key steward.key")
    public = repr([contents(folder) for folder in ("data", "blind", "board")])
    assert not any(name in public for name in secret)

    shutil.copytree("vault", "swapped")
    manifest = json.loads(Path("vault/vault.json").read_text())
    manifest["sites"]["street_grid-0"]["hash"] = manifest["sites"]["factory_hall-0"]["hash"]
    Path("swapped/vault.json").write_text(json.dumps(manifest))
    assert "commitment" in emma("verify swapped", code=4).stderr

    emma(f"steward close {STEWARD}")
    for folder in ("vault", "swapped", "data"):
        shutil.rmtree(folder)
    assert list(emma_json("audit board -o audit")["verdicts"].values()) == ["agree"]
    monkeypatch.setattr(TRACING, trace_site)
    verdicts = emma_json("audit board --retrace -o audit")["verdicts"]
    assert [verdicts[f"sites/{name}.site"] for name in secret] == ["agree", "agree"]
    flip_byte(f"board/sites/{min(secret)}.site")
    emma("audit board -o again", code=4)


def test_a_site_that_has_no_secret_stand_in_is_sealed_only_by_name():
    emma("steward keygen -o steward.key")
    packs = [written_site(name, (-80, 10, 0)) for name in ("east", "west")]
    seal = f"steward seal {site_recipe(packs)} --public data {STEWARD} --count 4 --open-site east"
    assert "with --open-site=west." in emma(seal, code=2).stderr and not Path("vault").exists()


def tracing(gain_db=-80, repeatable_on="a bench"):
    """A stand-in for Sionna, whose sites all have one path."""

    def trace(kind, seed, name, **_):
        fields = {"seed": str(seed), "is_built": True, "repeatable_on": repeatable_on}
        return Pack.read(written_site(name, (gain_db, 10, 0), kind=kind, **fields))

    return trace


def seal_two_yards(monkeypatch, trace):
    monkeypatch.setattr(TRACING, trace)
    packs = [written_site(name, (-80, 10, 0), is_built=True) for name in ("east", "west")]
    recipe = f"""
        dataset_id: yards
        version: v0.3
        fitting_recipe: quick
        target_domain: sensing
        rfgen: {{commit: r2, config: {{samples: 256, carriers_hz: [3.5e9]}}, sites: {packs}}}
        splits: {{train: {{start: 0, count: 24}}, dev: {{start: 100, count: 24}}}}
        label_extraction: {{level: "emitters[].snr_db", yard: "scene[].site"}}
        tasks:
          by_site: {{kind: regression, label: level, hold_out: site}}
          by_label: {{kind: regression, label: level, hold_out: yard}}
          by_receiver: {{kind: regression, label: level, hold_out: receiver}}
          which: {{kind: classification, label: yard, hold_out: snr_regime}}
        """
    emma("steward keygen -o steward.key")
    emma(f"steward seal {{}} --public data {STEWARD}", write("yards.yaml", recipe))


def test_a_secret_site_is_the_fold_and_the_class_of_the_open_one(monkeypatch):
    seal_two_yards(monkeypatch, tracing())
    vault = Release.open("vault")
    # The generator names each scene's receiver after the open site.
    truth = ScoredScenes.of(vault, "by_receiver", Split.HOLDOUT)
    receivers = truth.protocol.groups(truth.scenes)
    assert set(receivers) == {"east", "west"} and not set(receivers) & heard_at("vault").keys()
    for task in ("by_site", "by_label"):
        frame = ScoredScenes.of(vault.without_labels(), task, Split.HOLDOUT).within(vault)
        assert frame.held_out("east").tolist() == (receivers == "east").tolist()
    assert score(ScoredScenes.of(vault, "which", Split.HOLDOUT), {"all": receivers}).result.score == 1

    emma(f"steward unseal {STEWARD} -o blind")
    emma("predict --data data --blind blind --backbone {} --task by_site -o run", TINY)
    emma("write run -o bundles")
    emma("submit bundles --name tiny --submitter ada -o submission")
    emma("score submission --data vault --board board --key steward.key")
    emma(f"steward close {STEWARD}")
    assert list(emma_json("audit board --data data -o audit")["verdicts"].values()) == ["agree"]


@pytest.mark.parametrize(
    ("sealed_with", "audited_with", "code", "verdict", "message"),
    [
        (tracing(), tracing(repeatable_on="another bench"), 0, "agree", ""),
        (tracing(), tracing(-80.01), 4, "disagree", "the published secret does not give sites/bench-"),
        (tracing(repeatable_on=None), None, 0, "unrepeatable", "cannot be traced again"),
    ],
)
def test_an_audit_says_whether_the_secret_gives_each_site(
    monkeypatch, sealed_with, audited_with, code, verdict, message
):
    seal_two_yards(monkeypatch, sealed_with)
    emma(f"steward close {STEWARD}")
    monkeypatch.setattr(TRACING, audited_with)
    plain = emma("audit board --data data -o audit")
    assert (message if verdict == "unrepeatable" else "--retrace") in plain.stderr
    assert message in emma("audit board --data data --retrace -o audit", code=code).stderr
    published = [f"sites/{path.name}" for path in Path("board/sites").glob("bench-*")]
    assert len(published) == 2 and read_json("audit/audit.json")["verdicts"] == dict.fromkeys(
        published, verdict
    )
