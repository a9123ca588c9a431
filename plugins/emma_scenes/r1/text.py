"""Captions and questions, filled into templates from a scene's realized metadata."""

from typing import Any

from emma_scenes.r1.config import SceneConfig
from emma_scenes.r1.dsp import Rng, chosen_name, pick

_MODULATIONS = "ook 4ask bpsk qpsk 8psk 16qam 64qam 16apsk 2fsk 4fsk gmsk ofdm css lfm am ssb fm"
WORDS: dict[str, dict[str, tuple[str, ...]]] = {
    "modulation": {name: (name,) for name in _MODULATIONS.split()},
    "bandwidth": {"narrow": ("narrow", "narrowband"), "wide": ("wide", "wideband")},
    "direction": {"left": ("left",), "ahead": ("ahead", "front"), "right": ("right",)},
    "strength": {"weak": ("weak", "faint"), "strong": ("strong", "loud")},
}
"""The words that captions are written from. The metric has its own table, which may learn more words."""

_OPENINGS = {
    1: ("one signal", "a single emitter", "there is one emitter"),
    2: ("two signals", "a pair of emitters", "there are two emitters"),
    3: ("three signals", "a trio of emitters", "there are three emitters"),
}
_CLAUSES = (
    "a {strength} {bandwidth} {modulation} signal {direction}",
    "{direction} a {strength} {bandwidth} {modulation} signal",
    "{bandwidth} {modulation} {direction} that is {strength}",
)
_PLACES = {
    "left": ("on the left", "from the left"),
    "ahead": ("straight ahead", "in front"),
    "right": ("on the right", "from the right"),
}


def _attributes(emitter: dict[str, Any], config: SceneConfig) -> dict[str, str]:
    """The thresholds halve or trisect the recipe's ranges, so that the values are equally common."""
    low, high = config.aoa_deg
    third = min(int(3 * (emitter["aoa_deg"] - low) / (high - low)), 2) if high > low else 1
    is_wide = emitter["bandwidth_hz"] > sum(config.bandwidth) / 2 * config.sample_rate_hz
    return {
        "modulation": emitter["modulation"],
        "bandwidth": "wide" if is_wide else "narrow",
        "direction": ("right", "ahead", "left")[third],
        "strength": "strong" if emitter["snr_db"] > sum(config.snr_db) / 2 else "weak",
    }


def _caption(rng: Rng, described: list[dict[str, str]]) -> str:
    clauses = []
    for attributes in described:
        words = {name: pick(rng, WORDS[name][value]) for name, value in attributes.items()}
        words["direction"] = pick(rng, _PLACES[attributes["direction"]])
        clauses.append(pick(rng, _CLAUSES).format(**words))
    return f"{pick(rng, _OPENINGS[len(described)])}: {'; '.join(clauses)}."


def _questions(
    rng: Rng, emitters: list[dict[str, Any]], described: list[dict[str, str]], config: SceneConfig
) -> list[tuple[tuple[str, ...], str]]:
    """One of each kind. What is asked never depends on the scene, so a blind pack may carry it."""

    def stronger(key: str, positive: str, negative: str) -> str:
        balance = sum(
            10 ** (emitter["snr_db"] / 10) * (1 if emitter[key] > 0 else -1) for emitter in emitters
        )
        return positive if round(balance, 6) > 0 else negative

    asked = chosen_name(rng, pick(rng, config.waveforms))
    present = any(emitter["modulation"] == asked for emitter in emitters)
    side = stronger("frequency_offset_hz", "above", "below")
    comparisons = [
        (("is there more power on the left or on the right?",), stronger("aoa_deg", "left", "right")),
        (("is there more power above or below the carrier?",), side),
    ]
    attributes = [
        (("which modulation does the strongest signal use?",), described[0]["modulation"]),
        (("where is the strongest signal?",), described[0]["direction"]),
        (("is the strongest signal narrow or wide?",), described[0]["bandwidth"]),
    ]
    return [
        ((f"is there any {asked}?", f"does an emitter use {asked}?"), "yes" if present else "no"),
        (("how many signals are there?", "how many emitters are active?"), str(len(emitters))),
        pick(rng, comparisons),
        pick(rng, attributes),
    ]


def describe(rng: Rng, emitters: list[dict[str, Any]], config: SceneConfig) -> dict[str, list[str]]:
    """The `captions`, `questions` and `answers` for the records `emitters`, which come strongest first.

    `rng` picks the wording. `config` must have captions, and its ranges decide what counts as wide, strong or
    left.
    """
    assert config.captions is not None
    described = [_attributes(emitter, config) for emitter in emitters]
    questions = _questions(rng, emitters, described, config)
    return {
        "captions": [_caption(rng, described) for _ in range(config.captions.references)],
        "questions": [pick(rng, wordings) for wordings, _ in questions],
        "answers": [answer for _, answer in questions],
    }
