"""No secret and no local path of a user's reaches a run, a submission or a board."""

from pathlib import Path

import pytest

from emma.schemas.privacy import public_options
from forgery import restate
from support import contents, emma, emma_json, read_json, write

MODEL = """
class Net:
    def __init__(self, **options):
        assert options.get("mode") != "broken", f"{options} in {__file__}"

    def encode(self, iq):
        return iq.square().mean(-1).flatten()
"""
PRIVATE = {"hf_token": "swordfish", "source": "hf_Zq81xTr0", "stats": "/home/ada/private/stats.npy"}
LOAD = "--data data --backbone model.py:Net " + " ".join(f"--option {k}={v}" for k, v in PRIVATE.items())


def leaked(*folders):
    held = b"".join(data for folder in folders for data in contents(folder).values())
    return [value for value in (*PRIVATE.values(), str(Path.cwd())) if value.encode() in held]


@pytest.mark.parametrize(
    "value", ["128", "-1.5e-3", "true", "covariance,spectrum", "resnet18", "[1, 2]", "GELU"]
)
def test_a_plain_value_is_kept(value):
    assert public_options({"kind": value, "max_tokens": value}) == {"kind": value, "max_tokens": value}


@pytest.mark.parametrize(
    "value",
    ["stats.npy", "~/x", "data/x", r"C:\Users\ada", "https://a:b@c", "sk-3f9a0c77d1e2", '{"key": "x"}'],
)
def test_any_other_is_withheld_and_two_stay_apart(value):
    public = public_options({"one": value, "other": value + "/"})
    assert public["one"].startswith("<withheld") and public["one"] != public["other"]
    assert public_options(public) == public


def test_private_options_stay_out_of_all_that_is_written_and_the_run_still_replays(chain):
    write("model.py", MODEL)
    emma(f"eval {LOAD} --option width=8 -o new")
    emma("write new -o more")
    post = "submit more --name net --submitter ada --data data --board board -o net --provenance {}"
    said = emma(post, f"Trained by {Path.cwd()}/train.py").stderr
    assert all(words in said for words in ("becomes public", "width=8", "hf_token=<withheld>", "by train.py"))
    assert emma_json(f"replay net {LOAD} --option width=8")["bit_exact"]
    emma(f"replay net {LOAD} --option mode=broken -o failed", code=3)
    assert leaked("more", "net", "board", "failed") == [] and "swordfish" not in str(
        read_json("new/run.json")
    )


def test_a_stored_runs_private_options_are_withheld_when_it_is_submitted(chain):
    def as_stored(run):
        run.backbone.options = PRIVATE
        run.model_provenance += " " + " ".join(map("=".join, PRIVATE.items()))

    restate("run/run.json", as_stored)
    emma("write run -o more")
    emma("submit more --name net --submitter ada --data data --board other -o net")
    assert leaked("run") and leaked("more", "net", "other") == []


@pytest.mark.parametrize("link", ["https://ada:pw@example.org/x", "https://example.org/x?access_token=1"])
def test_a_link_with_credentials_is_refused(chain, link):
    said = emma("submit bundles --name n --submitter ada --link code={} -o net", link, code=3).stderr
    assert "would be published" in said and not Path("net").exists()
