"""`hf:` and `timm:` models: tiny ones with random weights, from folders and from a hub of our own."""

import json
import runpy
import shutil
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file

from emma.backbones import BackboneSource, TrainableBackbone, load_backbone
from emma.backbones.loading import load_as_recorded
from emma.backbones.published.libraries import library
from emma.hashing import hash_file, hash_json, hash_parts
from support import ROOT, emma, emma_json, write

pytestmark = pytest.mark.skipif(not (find_spec("transformers") and find_spec("timm")), reason="needs extras")

SMALL = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
OLD, NEW = "a" * 40, "b" * 40
OWN = """
import transformers

class Own:
    input = {"layout": "spectrogram", "size": 224}

    def __init__(self):
        self.net = transformers.AutoModel.from_pretrained("net")

    def encode(self, picture):
        return self.net(picture[None]).last_hidden_state[0, 0]
"""


def image_model(folder):
    transformers = library("transformers")
    model = transformers.ViTModel(transformers.ViTConfig(**SMALL, patch_size=56)).eval()
    model.save_pretrained(folder)
    return model


@pytest.fixture
def hub(monkeypatch):
    """Serves `hub/<commit>/` as the repository `lab/net`, whose branch is at the last commit."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            *start, revision, name = self.path.partition("?")[0].split("/")
            commit = max(path.name for path in folder.iterdir()) if revision == "main" else revision
            file, is_ours = folder / commit / name, start == ["", "lab", "net", "resolve"]
            body = file.read_bytes() if is_ours and file.is_file() else b""
            self.send_response(200 if body else 404)
            headers = {"X-Repo-Commit": commit, "ETag": sha1(body).hexdigest(), "Content-Length": len(body)}
            missing = {} if body else {"X-Error-Code": "EntryNotFound" if is_ours else "RepoNotFound"}
            for key, value in (headers | missing).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    folder, constants = Path("hub").absolute(), import_module("huggingface_hub.constants")
    (folder / OLD).mkdir(parents=True)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(Path("hub-cache").absolute()))
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield constants
        server.shutdown()


def test_a_hub_model_replays_at_its_commit_after_the_branch_has_moved(chain, hub, monkeypatch):
    image_model(f"hub/{OLD}")
    run = emma_json("eval --data data --backbone hf:lab/net --task E-LOC-AOA -o vit")
    assert (run["backbone"]["name"], run["backbone"]["commit"]) == ("hf:lab/net", OLD)
    assert run["backbone"]["input"] == {"rule": "fit-1", "layout": "spectrogram", "size": "112"}
    image_model(f"hub/{NEW}")
    assert load_backbone("hf:lab/net").identity.fingerprint != run["backbone"]["fingerprint"]
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    assert emma_json("replay vit --data data --backbone hf:lab/net")["bit_exact"]


def test_a_wrong_id_and_no_network_are_told_apart(hub, monkeypatch):
    for name in ("hf:lab/nett", "hf:not a/valid/id", "timm:resnet81"):
        assert "Check the id" in emma(f"backbone check '{name}'", code=3).stderr
    monkeypatch.setattr(hub, "HF_HUB_OFFLINE", True)
    assert "cannot be reached" in emma("backbone check hf:lab/net", code=3).stderr


def test_code_in_a_repository_never_runs(hub):
    write(f"hub/{OLD}/net.py", f"open({str(Path('ran').absolute())!r}, 'w')")
    code = {"auto_map": {"AutoConfig": "net.Config", "AutoModel": "net.Model"}}
    write(f"hub/{OLD}/config.json", json.dumps({"model_type": "own", **code}))
    assert "asks to run code" in emma("backbone check hf:lab/net", code=3).stderr
    image_model(f"hub/{NEW}")
    config = Path(f"hub/{NEW}/config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | code))
    Path(f"hub/{OLD}/net.py").rename(f"hub/{NEW}/net.py")
    load_backbone("hf:lab/net")
    assert not Path("ran").exists()


def test_an_image_model_gives_its_own_hidden_states_and_is_refused_if_it_lacks_a_weight():
    model, pictures = image_model("net"), torch.randn(2, 3, 112, 112)
    with torch.no_grad():
        expected = model(pictures, interpolate_pos_encoding=True).last_hidden_state
        layers = load_backbone("hf:net").model.encode_batch(pictures)
    assert list(layers) == ["layer0", "layer1", "output"]
    assert layers["output"] == pytest.approx(expected, abs=1e-5)
    weights = load_file("net/model.safetensors")
    save_file(
        {key: value for key, value in weights.items() if key != "layernorm.weight"}, "net/model.safetensors"
    )
    assert "--untrained layernorm.weight" in emma("backbone check hf:net", code=3).stderr
    assert load_backbone("hf:net", rank_layer="layer0").identity.not_from_checkpoint == ["layernorm.weight"]
    save_file({f"_orig_mod.{key}": value for key, value in weights.items()}, "net/model.safetensors")
    write("own.py", OWN)
    for name in ("hf:net", "own.py:Own"):
        assert "got no value" in emma(f"backbone check {name}", code=3).stderr


def test_whisper_on_a_short_signal_is_whisper_built_for_that_length():
    transformers = library("transformers")
    sizes = {
        "d_model": 8,
        "encoder_layers": 1,
        "decoder_layers": 1,
        "encoder_attention_heads": 1,
        "decoder_attention_heads": 1,
    }
    model = transformers.WhisperModel(transformers.WhisperConfig(**sizes))
    extractor, sound = transformers.WhisperFeatureExtractor(), torch.randn(2, 3200)
    model.save_pretrained("net")
    extractor.save_pretrained("net")
    short = transformers.WhisperModel(
        transformers.WhisperConfig(**sizes, max_source_positions=10)
    ).encoder.eval()
    weights = model.encoder.state_dict()
    short.load_state_dict(weights | {"embed_positions.weight": weights["embed_positions.weight"][:10]})
    frames = extractor(list(sound.numpy()), sampling_rate=16000, max_length=3200, return_tensors="pt")
    with torch.no_grad():
        expected = short(frames.input_features).last_hidden_state
        assert load_backbone("hf:net").model.encode_batch(sound)["output"] == pytest.approx(
            expected, abs=1e-4
        )


def test_the_fine_tuning_example_gives_whisper_low_rank_updates():
    transformers = library("transformers")
    sizes = {"d_model": 8, "encoder_attention_heads": 1, "decoder_attention_heads": 1}
    transformers.WhisperModel(transformers.WhisperConfig(**sizes)).save_pretrained("net")
    transformers.WhisperFeatureExtractor().save_pretrained("net")
    backbone = TrainableBackbone("hf:net")
    runpy.run_path(str(ROOT / "examples/fine_tune.py"))["add_lora"](backbone, 2)
    backbone(torch.randn(2, 1, 2, 2048))[:, 0].sum().backward()
    moved = [name for name, weight in backbone.named_parameters() if weight.grad is not None]
    assert any("conv1" in name for name in moved) and all(name.endswith((".up", ".down")) for name in moved)


def test_a_model_of_waveforms_takes_the_shortest_scenes_and_one_of_text_is_refused():
    transformers = library("transformers")
    config = transformers.Wav2Vec2Config(**SMALL, conv_dim=[4] * 7, num_conv_pos_embedding_groups=1)
    transformers.Wav2Vec2Model(config).save_pretrained("net")
    report = emma_json("backbone check hf:net --input samples=128")
    assert (report["pieces"], report["layers"]) == (
        {"noise": "128 pieces of (256,)"},
        ["layer0", "layer1", "output"],
    )
    transformers.BertModel(transformers.BertConfig(**SMALL, vocab_size=4)).save_pretrained("text")
    assert "only for images and audio" in emma("backbone check hf:text", code=3).stderr


def test_a_timm_model_gives_its_pooled_features_and_takes_a_checkpoint():
    timm, pictures = library("timm"), torch.randn(2, 3, 112, 112)
    published, tuned = (timm.create_model("test_resnet", num_classes=0).eval() for _ in range(2))
    write(
        "local/net/config.json",
        json.dumps({"architecture": "test_resnet", "pretrained_cfg": {"num_classes": 0}}),
    )
    save_file(published.state_dict(), "local/net/model.safetensors")
    save_file(tuned.state_dict(), "tuned.safetensors")

    backbones = [
        load_backbone(BackboneSource("timm:local/net", path)) for path in (None, "tuned.safetensors")
    ]
    with torch.no_grad():
        for backbone, model in zip(backbones, (published, tuned), strict=True):
            assert backbone.model.encode_batch(pictures)["output"] == pytest.approx(model(pictures), abs=1e-5)
    assert backbones[0].identity.fingerprint != backbones[1].identity.fingerprint
    config = {"architecture": "test_resnet", "num_classes": 10, "pretrained_cfg": {"classifier": "fc"}}
    write("local/net/config.json", json.dumps(config))
    save_file({f"backbone.{k}": v for k, v in published.state_dict().items()}, "local/net/model.safetensors")
    assert "--untrained all" in emma("backbone check timm:local/net", code=3).stderr


def test_a_timm_name_without_a_tag_is_timms_own_choice(monkeypatch):
    from emma.backbones.published import hub

    def locate(name):
        raise SystemExit(name)

    monkeypatch.setattr(hub, "locate", locate)
    assert "timm/resnet18.a1_in1k@abc" in emma("backbone check timm:resnet18@abc", code=3).stderr


def layers_of(source, inputs):
    with torch.no_grad():
        return load_backbone(source).model.encode_batch(inputs)


def test_two_downloads_of_a_folder_are_one_model_and_a_stored_run_keeps_its_fingerprint():
    image_model("mine")
    shutil.copytree("mine", "theirs")
    write("theirs/.cache/huggingface/download/config.json.metadata", "1800000000.0")
    write("theirs/README.md", "A model.")
    mine, theirs = (load_backbone(f"hf:{name}").identify(["fingerprint-2"]) for name in ("mine", "theirs"))
    assert mine.fingerprint == theirs.fingerprint and mine.fingerprints != theirs.fingerprints
    files = hash_json({file.name: hash_file(file) for file in Path("mine").iterdir()})
    weights = hash_parts([hash_parts([hash_file(Path("mine/config.json")), files])])
    assert mine.fingerprints["fingerprint-2"] == hash_json(mine.parts | {"weights": weights})
    tuned = [load_backbone(BackboneSource("hf:mine", name)).identity for name in ("mine", "theirs")]
    assert tuned[0].fingerprint == tuned[1].fingerprint


@pytest.mark.parametrize("kind", ["ViT", "Dinov2"])
@pytest.mark.parametrize("path", ["tuned", "tuned/model.safetensors"])
def test_what_save_pretrained_wrote_is_a_checkpoint_with_or_without_a_classifier(kind, path):
    transformers, pictures = library("transformers"), torch.randn(1, 3, 112, 112)
    config = getattr(transformers, f"{kind}Config")(**SMALL, patch_size=56, image_size=112)
    getattr(transformers, f"{kind}Model")(config).save_pretrained("net")
    tuned = getattr(transformers, kind + ("Model" if path == "tuned" else "ForImageClassification"))(config)
    tuned.eval().save_pretrained("tuned")
    expected = tuned.base_model(pictures).last_hidden_state.detach()
    assert layers_of(BackboneSource("hf:net", path), pictures)["output"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("kind", ["AutoModel", "AutoModelForImageClassification"])
def test_a_folder_of_lora_weights_is_its_base_model_with_them(kind):
    peft, pictures = library("peft"), torch.randn(1, 3, 224, 224)
    image_model("base")
    base = getattr(library("transformers"), kind).from_pretrained("base")
    tuned = peft.get_peft_model(
        base, peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False)
    )
    tuned.eval().save_pretrained("tuned")
    expected = base.base_model(pictures).last_hidden_state.detach()
    assert layers_of("hf:tuned", pictures)["output"] == pytest.approx(expected, abs=1e-5)
    assert layers_of("hf:base", pictures)["output"] != pytest.approx(expected, abs=1e-3)
    weights = load_file("tuned/adapter_model.safetensors")
    save_file(dict(list(weights.items())[2:]), "tuned/adapter_model.safetensors")
    assert "lacks" in emma("backbone check hf:tuned", code=3).stderr


def test_a_masked_autoencoder_sees_every_patch_and_a_model_of_one_colour_the_power():
    transformers, pictures = library("transformers"), torch.randn(2, 3, 112, 112)
    config = transformers.ViTMAEConfig(**SMALL, patch_size=28, image_size=112, num_channels=1)
    transformers.ViTMAEModel(config).save_pretrained("net")
    whole = transformers.AutoModel.from_pretrained("net", mask_ratio=0.0)
    expected = whole(pictures[:, :1]).last_hidden_state.detach().mean(1)
    assert layers_of("hf:net", pictures)["output"].mean(1) == pytest.approx(expected, abs=1e-5)
    emma("backbone check hf:net")


def test_a_trial_at_another_size_leaves_swins_windows_alone():
    transformers, pictures = library("transformers"), torch.randn(1, 3, 224, 224)
    model = transformers.SwinModel(transformers.SwinConfig(embed_dim=4, depths=[1] * 4, num_heads=[1] * 4))
    model.eval().save_pretrained("net")
    expected = model(pictures).last_hidden_state.detach()
    assert layers_of("hf:net", pictures)["output"] == pytest.approx(expected, abs=1e-4)
    emma("backbone check hf:net")


def test_a_map_with_its_channels_last_is_averaged_over_its_positions_but_in_a_stored_run():
    transformers, pictures = library("transformers"), torch.randn(1, 3, 112, 112)
    sizes = {
        "output_channels": 4,
        "image_size": 112,
        "window_size": 7,
        "global_attn_indexes": [0],
        "mlp_dim": 8,
    }
    model = transformers.SamVisionModel(transformers.SamVisionConfig(**SMALL, **sizes, initializer_range=0.1))
    model.eval().save_pretrained("net")
    expected = model(pictures, output_hidden_states=True).hidden_states[1].detach().mean((1, 2))
    assert layers_of("hf:net", pictures)["layer1"] == pytest.approx(expected, abs=1e-5)
    stored = load_backbone("hf:net", input={"rule": "fit-1"}).identity
    assert stored.fingerprint != load_backbone("hf:net").identity.fingerprint
    assert load_as_recorded("hf:net", stored).model.encode_batch(pictures)["layer1"].shape == (1, 7)


@pytest.mark.filterwarnings("ignore:At least one mel filter")
def test_ast_on_a_short_signal_is_ast_built_for_that_length():
    transformers, sound = library("transformers"), torch.randn(2, 400 + 35 * 160)
    model = transformers.ASTModel(transformers.ASTConfig(**SMALL))
    table = model.embeddings.position_embeddings.data.normal_()
    model.save_pretrained("net")
    transformers.ASTFeatureExtractor().save_pretrained("net")
    short = transformers.ASTModel(transformers.ASTConfig(**SMALL, max_length=36)).eval()
    used = [0, 1, *(2 + 101 * band + time for band in range(12) for time in range(3))]
    short.load_state_dict(model.state_dict() | {"embeddings.position_embeddings": table[:, used]})
    frames = transformers.ASTFeatureExtractor(max_length=36)(list(sound.numpy()), 16000, return_tensors="pt")
    expected = short(frames.input_values).last_hidden_state.detach()
    assert layers_of("hf:net", sound)["output"] == pytest.approx(expected, abs=1e-4)


def test_a_model_that_no_front_end_can_feed_is_refused_by_the_cause():
    transformers = library("transformers")
    sound = {"depths": [1], "num_attention_heads": [1], "patch_embeds_hidden_size": 8, "hidden_size": 8}
    models = {
        "spatial_shapes": transformers.Siglip2VisionModel(transformers.Siglip2VisionConfig(**SMALL)),
        "codec": transformers.EncodecModel(transformers.EncodecConfig(num_filters=2, hidden_size=4)),
        "ten seconds": transformers.ClapModel(
            transformers.ClapConfig(text_config=SMALL | {"vocab_size": 4}, audio_config=sound)
        ),
    }
    for number, (cause, model) in enumerate(models.items()):
        model.save_pretrained(str(number))
        assert cause in emma(f"backbone check hf:{number}", code=3).stderr
