"""The record of each built-in task."""

from dataclasses import replace
from functools import partial

from emma.primitives import Domain, Maturity, OODAxis, Pillar, ReleaseVersion, TaskID
from emma.schemas.task import TaskSpec

_task = partial(
    TaskSpec,
    input_view="multi_antenna_iq",
    version=ReleaseVersion.V0_1,
    ood_axis=OODAxis.ENVIRONMENT,
    maturity=Maturity.STABLE,
)
_classes = partial(_task, metric_id="BalancedAccuracy", readout_protocol="ClassificationHead")
_words = partial(
    _task,
    pillar=Pillar.SIGNAL_TO_TEXT,
    version=ReleaseVersion.V0_2,
    label_schema_ref="docs/datasheets.md#captions-and-questions",
    target_domain=Domain.SPECTRUM_MONITORING,
    maturity=Maturity.EXPERIMENTAL,
    label_kind="list",
    needs_array=True,
)
_on_other_radios = partial(
    replace,
    pillar=Pillar.RADIO_TRANSFER,
    version=ReleaseVersion.V0_4,
    label_schema_ref="docs/datasheets.md#other-radios",
    ood_axis="radio",
    maturity=Maturity.EXPERIMENTAL,
    spans_datasets=True,
)

_ANGLE = _task(
    id=TaskID.E_LOC_AOA,
    title="Angle of arrival",
    about="Tell the direction of the one emitter, in degrees from broadside.",
    rationale="Direction lives in the phase between antennas, which single-antenna models discard.",
    pillar=Pillar.LOCALIZATION,
    target_domain=Domain.SENSING,
    label_schema_ref="docs/datasheets.md#location",
    label="aoa_deg",
    label_kind="number",
    target="angle",
    unit="degrees",
    metric_id="MeanAngularError",
    readout_protocol="AngularRegressionHead",
    needs_array=True,
    controls=("one antenna",),
)
_DRONE = _classes(
    id=TaskID.E_ID_DRONE,
    title="Drone link",
    about="Tell which drone link is on the air, if any.",
    rationale="Drone links share their bands with ordinary traffic that resembles them.",
    pillar=Pillar.IDENTITY,
    target_domain=Domain.SECURITY,
    label_schema_ref="docs/datasheets.md#drones",
    label="drone_class",
    usual_size=9,
)
_SPECS = (
    _ANGLE,
    _classes(
        id=TaskID.E_LOC_LOS,
        title="Line of sight",
        about="Tell whether the channel has a direct path.",
        rationale="A bearing can be trusted only when the direct path is there.",
        pillar=Pillar.LOCALIZATION,
        target_domain=Domain.SENSING,
        label_schema_ref="docs/datasheets.md#location",
        label="los_flag",
        secondary_axes=(OODAxis.FREQUENCY_BAND,),
        needs_array=True,
    ),
    _DRONE,
    _classes(
        id=TaskID.E_ID_FP,
        title="Transmitter fingerprint",
        about="Tell which of several like transmitters sent a packet.",
        rationale="A transmitter's hardware should be recognizable on a receiver that never heard it.",
        pillar=Pillar.IDENTITY,
        target_domain=Domain.SECURITY,
        label_schema_ref="docs/datasheets.md#fingerprints",
        label="transmitter",
        usual_size=16,
        ood_axis=OODAxis.DEVICE,
        controls=("channel alone", "ideal transmitters", "carrier offset alone"),
    ),
    _classes(
        id=TaskID.E_ID_AMC,
        title="Modulation",
        about="Name the emitter's modulation.",
        rationale="Modulation recognition links EMMA to the field's earlier benchmarks.",
        pillar=Pillar.IDENTITY,
        target_domain=Domain.SPECTRUM_MONITORING,
        label_schema_ref="docs/datasheets.md#modulations",
        label="modulation",
        usual_size=17,
        ood_axis=OODAxis.SNR_REGIME,
        in_ood_avg=False,
    ),
    _task(
        id=TaskID.E_CH_BEAM,
        title="Best beam",
        about="Name three beams of a millimetre-wave array, the best first.",
        rationale="Listening below 6 GHz can spare a millimetre-wave radio its beam sweep.",
        pillar=Pillar.CHANNEL,
        target_domain=Domain.COMMUNICATIONS,
        version=ReleaseVersion.V0_2,
        label_schema_ref="docs/datasheets.md#beams",
        label="beam",
        side_labels=("beam_loss_db",),
        target="ranked",
        usual_size=32,
        metric_id="TopOneAccuracy",
        readout_protocol="BeamPredictionHead",
        needs_array=True,
        controls=("one antenna",),
    ),
    _words(
        id=TaskID.E_S2T_CAP,
        title="Caption",
        about="Describe the scene's emitters in a sentence.",
        rationale="Describing a scene needs all of its emitters in one representation.",
        label="caption",
        target="text",
        usual_size=64,
        metric_id="FactF1",
        readout_protocol="CaptionHead",
    ),
    _words(
        id=TaskID.E_S2T_QA,
        title="Questions",
        about="Answer each question about the scene.",
        rationale="Questions probe whether attributes stay bound to the right emitter.",
        label="answer",
        prompt="question",
        usual_size=17,
        metric_id="ExactMatch",
        readout_protocol="QAHead",
    ),
    _task(
        id=TaskID.E_DET_BOX,
        title="Signal detection",
        about="Draw a box in time and frequency round each burst, and name its family.",
        rationale="A monitor must find each signal in a band before it can name it.",
        pillar=Pillar.DETECTION,
        target_domain=Domain.SPECTRUM_MONITORING,
        version=ReleaseVersion.V0_4,
        maturity=Maturity.EXPERIMENTAL,
        label_schema_ref="docs/datasheets.md#wideband-scenes",
        label="boxes",
        label_kind="list",
        target="boxes",
        usual_size=5,
        metric_id="MeanIoU",
        readout_protocol="DetectionHead",
    ),
    replace(
        _DRONE,
        id=TaskID.E_ID_NEW,
        title="Unknown links",
        about="Tell how likely it is that the head never saw this drone link.",
        rationale="The link that matters most is the one that is in nobody's library.",
        version=ReleaseVersion.V0_4,
        maturity=Maturity.EXPERIMENTAL,
        metric_id="AUROC",
        ood_axis="link",
        withholds_classes=True,
        never_withheld=("no-drone",),
    ),
    _on_other_radios(
        _ANGLE,
        id=TaskID.E_RX_AOA,
        title="Angle on a new array",
        about="Tell the direction of the one emitter, on an array that the head never saw.",
        rationale="A model that is built round one array is of no use on the next.",
    ),
    _on_other_radios(
        _DRONE,
        id=TaskID.E_RX_DRONE,
        title="Drone link at a new rate",
        about="Tell which drone link is on the air, at a sample rate that the head never saw.",
        rationale="A link is the same link at any sample rate.",
    ),
)
TASK_SPECS: dict[str, TaskSpec] = {spec.id: spec for spec in _SPECS}


def built_in_spec(task: str) -> TaskSpec | None:
    """None for any task that is not built in."""
    return TASK_SPECS.get(task)


def needs_no_declaration(task: str) -> bool:
    """Whether `task` is built in, with a label and axes that a release knows without being told."""
    spec = built_in_spec(task)
    return spec is not None and spec.version.order <= ReleaseVersion.V0_3.order
