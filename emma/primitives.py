"""The enums that every schema is written in."""

from enum import StrEnum
from typing import Self


class _Name(StrEnum):
    """Also accepts other letter case, and hyphens for underscores or the reverse."""

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        def plain(text: object) -> str:
            return str(text).strip().lower().replace("-", "_")

        return next((item for item in cls if plain(value) in (plain(item.value), plain(item.name))), None)


class TaskID(_Name):
    """The ids of the built-in tasks. Declared and installed tasks go by plain text."""

    E_LOC_AOA = "E-LOC-AOA"
    E_LOC_LOS = "E-LOC-LOS"
    E_ID_DRONE = "E-ID-DRONE"
    E_ID_FP = "E-ID-FP"
    E_ID_AMC = "E-ID-AMC"
    E_CH_BEAM = "E-CH-BEAM"
    E_S2T_CAP = "E-S2T-CAP"
    E_S2T_QA = "E-S2T-QA"
    E_DET_BOX = "E-DET-BOX"
    E_ID_NEW = "E-ID-NEW"
    E_RX_AOA = "E-RX-AOA"
    E_RX_DRONE = "E-RX-DRONE"


class Track(_Name):
    """What a dataset's scenes hold. A model is ranked on each track that it completes."""

    SIGNAL = "signal"
    """I/Q from one antenna."""
    ARRAY = "array"
    """I/Q from several antennas."""
    FRAMES = "frames"
    """Channel estimates or radar sweeps."""


class Pillar(_Name):
    """The family of abilities that a task tests."""

    LOCALIZATION = "localization"
    IDENTITY = "identity"
    CHANNEL = "channel"
    SIGNAL_TO_TEXT = "signal_to_text"
    DETECTION = "detection"
    RADIO_TRANSFER = "radio_transfer"


class ReleaseVersion(_Name):
    """An edition of the benchmark, which decides the built-in tasks that a release may have."""

    V0_1 = "v0.1"
    V0_2 = "v0.2"
    V0_3 = "v0.3"
    V0_4 = "v0.4"

    @property
    def order(self) -> int:
        """The version's place among all versions, from 0 for the oldest."""
        return list(ReleaseVersion).index(self)


class Split(_Name):
    """The role of a scene: heads are fitted on train, and scored on the public dev or the secret holdout."""

    TRAIN = "train"
    DEV = "dev"
    HOLDOUT = "holdout"


class OODAxis(_Name):
    """A built-in out-of-distribution axis: what differs between the scenes that fit a head and score it."""

    ENVIRONMENT = "environment"
    DEVICE = "device"
    FREQUENCY_BAND = "frequency_band"
    SNR_REGIME = "snr_regime"


AXIS_ALIASES: dict[str, OODAxis] = {
    **dict.fromkeys(("band", "leaveonebandout", "leave-one-band-out"), OODAxis.FREQUENCY_BAND),
    **dict.fromkeys(("unit", "receiver", "leaveoneunitout", "leave-one-unit-out"), OODAxis.DEVICE),
    **dict.fromkeys(("leaveoneenvironmentout", "leave-one-environment-out"), OODAxis.ENVIRONMENT),
}
"""Other names that users may type for an axis, in lower case."""


class Environment(_Name):
    """The kind of place in which a simulated signal propagates."""

    URBAN_MICRO = "urban_micro"
    URBAN_MACRO = "urban_macro"
    RURAL_MACRO = "rural_macro"
    INDOOR_OFFICE = "indoor_office"
    INDOOR_FACTORY = "indoor_factory"
    FREE_SPACE = "free_space"


class Domain(_Name):
    """The field of application that a task or dataset is meant for. No score depends on it."""

    COMMUNICATIONS = "communications"
    SENSING = "sensing"
    SECURITY = "security"
    SPECTRUM_MONITORING = "spectrum_monitoring"


class Maturity(_Name):
    """How settled a task's definition is. No score depends on it."""

    PROPOSED = "proposed"
    EXPERIMENTAL = "experimental"
    STABLE = "stable"
