"""What an evaluation leaves behind, from a run to a submission."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from emma.errors import IntegrityError, InvalidInputError
from emma.files import StrPath, inside
from emma.hashing import hash_file, hash_json, short
from emma.outputs import Layout
from emma.primitives import ReleaseVersion, Split
from emma.schemas.backbone import BackboneIdentity
from emma.schemas.base import Count, Manifest, Model, ShortText, Text
from emma.schemas.built_in import built_in_spec
from emma.schemas.formats import Since
from emma.schemas.privacy import public_options, public_text
from emma.schemas.scores import Scores, TaskResult
from emma.schemas.task import KEY_PATTERN, LABEL_PATTERN, MAX_TASKS, AxisName, TaskKey, task_order

BUNDLE_NAME = rf"{KEY_PATTERN}(\.{LABEL_PATTERN})?\.parquet"
Regime = Literal["frozen", "fine-tuned", "from-scratch"]
"""How a model met the task's labels. Rows of different regimes are never ranked against each other."""
TRAINED_REGIMES: tuple[Regime, ...] = ("fine-tuned", "from-scratch")
"""Those of predictions that were made outside EMMA."""
PROBES_FILE = "probes.parquet"
MAX_LINKS = 8
UNHASHED = ("data_path", "seconds_per_scene")
"""The fields of a run that differ between two honest repeats.

No hash covers them, and no submission has them.
"""


@dataclass(frozen=True, slots=True)
class PredictionBundle:
    """A reference to the file that holds one task's predictions on one split."""

    task_id: TaskKey
    split: Split
    rows: str
    """The name of that Parquet file, relative to the manifest that lists the bundle."""
    prediction_bundle_hash: str
    axis: AxisName | None = field(default=None, kw_only=True)
    """What was held out. None stands for the task's primary axis."""
    real_release_hash: str | None = field(default=None, kw_only=True)
    """Set where the rows are scenes of a real counterpart."""

    @property
    def held_out(self) -> str | None:
        """The axis. None if the bundle names none and its task is not built in: its release then decides."""
        spec = built_in_spec(self.task_id)
        return self.axis or (spec.ood_axis if spec else None)


def bundle_hashes(bundles: Iterable[PredictionBundle]) -> dict[str, str]:
    """A run's `prediction_bundle_hashes`, which leave out real counterparts."""
    return {str(own.task_id): own.prediction_bundle_hash for own in bundles if not own.real_release_hash}


class Memorization(Model):
    """Whether a backbone does better on the held-out groups' train scenes than on their dev scenes."""

    train: float | None = None
    dev: float | None = None
    """The normalized scores on the two."""
    p: float | None = None
    """Corrected for the number of the release's tasks for which the test holds."""
    memorized: bool = False
    left_out: Text | None = None
    """Why the test does not hold for the task, if it does not."""


class RunManifest(Manifest):
    """`run.json`: one backbone evaluated on one release, with its predictions' hashes and any scores."""

    layout = Layout("run.json")

    model_provenance: Text
    data_release_hash: str
    prediction_bundle_hashes: dict[str, str]
    task_metrics: dict[str, float]
    """Each task's score in the unit of its metric. `scores` has the details."""
    seed: Count
    """The seed with which the heads were fitted."""
    harness_version: str
    run_id: str = ""
    version: ReleaseVersion = ReleaseVersion.V0_1
    split: Split = Split.DEV
    generators: list[str] = Field(default_factory=list)
    data_path: str | None = None
    """Where the release was, relative to the run. A hint for `compare`; never hashed or submitted."""
    backbone: BackboneIdentity | None = None
    fitting_recipe: str = ""
    platform: dict[str, str] = Field(default_factory=dict)
    bundles: list[PredictionBundle] = Field(default_factory=list)
    scores: Scores | None = None
    secondary: dict[str, TaskResult] = Field(default_factory=dict)
    """Results under secondary axes, keyed `<task>.<axis>`."""
    seed_scores: dict[str, dict[int, float]] = Field(default_factory=dict)
    """Each task's score, and `ood_avg`, under every head seed that was asked for."""

    hash_scheme: Annotated[Literal["run-1", "run-2"], Since(2)] = "run-1"
    """What the id covers. `run-1`: release, fingerprint, seed and bundles. `run-2`: all but `UNHASHED`."""
    other_files: Annotated[dict[str, str], Since(2)] = {}
    """The hashes of the breakdowns and of the bundles under secondary axes, by file name."""
    regime: Annotated[Regime, Since(2)] = "frozen"
    parameters: Annotated[Count | None, Since(2)] = None
    """How many the model's torch modules hold; None for a model without any."""
    flops_per_scene: Annotated[Count | None, Since(2)] = None
    """By torch's counter, for a scene of the first task; None where it counts none."""
    seconds_per_scene: Annotated[float | None, Since(2)] = None
    """The wall time of encoding such a scene in a batch, on the run's device and one CPU thread."""
    training_step: Annotated[Count | None, Since(2)] = None
    """The checkpoint's place in its training, as the user stated it."""
    quick: Annotated[bool, Since(3)] = False
    """Whether the recipe `quick` stood in for the release's own. Such a run cannot be ranked."""
    inputs: Annotated[dict[str, Text], Since(4)] = {}
    """By dataset: the rule by which its frames reached the model, and which scenes were resampled."""
    memorization: Annotated[dict[TaskKey, Memorization], Since(4)] = {}
    """By task, the test of whether the backbone was trained on the labels of the train split."""
    ranked_layers: Annotated[list[Text], Since(4)] = []
    """The names of the layers whose embeddings were scored. Empty for a model that names none."""

    @classmethod
    def open(cls, path: StrPath) -> Self:
        """Like `load`, and raises IntegrityError if the run was edited."""
        run, folder = cls.load(path), cls.layout.locate(path).parent
        if not (run.bundles or PROBES_FILE in run.other_files) or not run.is_consistent:
            raise IntegrityError(f"{path} was altered: its id, bundles and scores do not belong together.")
        for name, content_hash in run.other_files.items():
            if (file := inside(folder, name)).is_file() and hash_file(file) != content_hash:
                raise IntegrityError(f"{file} was altered: its bytes do not give the recorded hash.")
        return run

    def require_bundles(self, path: StrPath, action: str) -> None:
        """Refuse a run that has only probes. `action` is the verb for the message."""
        if not self.bundles:
            raise InvalidInputError(
                f"{path} holds only probes, so it has no predictions to {action}. "
                "Run `emma eval` again without --probes-only."
            )

    def require_rankable(self, path: StrPath, action: str) -> None:
        self.require_bundles(path, action)
        if self.quick:
            raise InvalidInputError(
                f"{path} is a quick look, and cannot be ranked. Run `emma eval` again without --quick."
            )

    def repeatable(self) -> Self:
        """A copy as a set of bundles or a submission holds it: without `UNHASHED` or private values.

        A stored run whose options have such values gets a new id with them withheld.
        """
        run = self.model_copy(update=dict.fromkeys(UNHASHED))
        if self.backbone and (options := public_options(self.backbone.options)) != self.backbone.options:
            run.backbone = self.backbone.model_copy(update={"options": options})
            run.model_provenance = public_text(self.model_provenance, self.backbone.options)[:2000]
            run.run_id = run.compute_id()
        return run

    def compute_id(self) -> str:
        """The id that the content gives, under the run's own `hash_scheme`."""
        if self.hash_scheme == "run-2":
            return "run-" + short(hash_json(self.hashed("run_id", *UNHASHED)), 16)
        identity = {
            "release": self.data_release_hash,
            "backbone": self.backbone.fingerprint if self.backbone else None,
            "seed": self.seed,
            "bundles": sorted(bundle.prediction_bundle_hash for bundle in self.bundles),
        }
        return "run-" + short(hash_json(identity), 16)

    @property
    def all_results(self) -> dict[str, TaskResult]:
        """The main results by task key, and then the `secondary` ones by `<task>.<axis>`."""
        main = {str(task): result for task, result in self.scores.results.items()} if self.scores else {}
        return main | self.secondary

    @property
    def is_consistent(self) -> bool:
        """Whether the id follows from the content, and the summary fields from the bundles and scores."""
        hashes = bundle_hashes(self.bundles)
        is_ours = all(
            re.fullmatch(BUNDLE_NAME, bundle.rows) and bundle.split is self.split for bundle in self.bundles
        )
        if self.hash_scheme == "run-1" and self.scores:  # Its id does not cover the scores.
            is_ours &= self.scores.is_coherent and self.scores.task_metrics == self.task_metrics
        return is_ours and self.run_id == self.compute_id() and hashes == self.prediction_bundle_hashes

    def clash_with(self, other: "RunManifest") -> str | None:
        """What keeps this run and `other` out of one submission, such as `head seed`; None if nothing."""

        def traits(run: RunManifest) -> dict[str, object]:
            return {
                "release": run.data_release_hash,
                "split": run.split,
                "regime": run.regime,
                "backbone fingerprint": run.backbone.pairing_key if run.backbone else None,
                "head seed": run.seed,
            }

        return next((name for name, value in traits(self).items() if value != traits(other)[name]), None)


class _Predictions(Manifest):
    prediction_bundles: list[PredictionBundle] = Field(min_length=1, max_length=MAX_TASKS)
    real_bundles: list[PredictionBundle] = Field(default_factory=list, max_length=MAX_TASKS)
    data_release_hash: str = ""
    runs: list[RunManifest] = Field(default_factory=list, max_length=MAX_TASKS)

    @model_validator(mode="after")
    def _one_bundle_per_task(self) -> Self:
        if any(run.quick for run in self.runs):
            raise ValueError("a run was made with --quick, and so cannot be ranked")
        for bundles in (self.prediction_bundles, self.real_bundles):
            if len({bundle.task_id for bundle in bundles}) < len(bundles):
                raise ValueError("a task has more than one bundle")
        if len({bundle.rows for bundle in self.all_bundles}) < len(self.all_bundles):
            raise ValueError("two bundles name one file")
        if len({bundle.split for bundle in self.prediction_bundles}) > 1:
            raise ValueError("the bundles cover different splits")
        if any(bundle.real_release_hash for bundle in self.prediction_bundles):
            raise ValueError("predictions on a real counterpart belong in real_bundles")
        tasks = {bundle.task_id for bundle in self.prediction_bundles}
        if any(not real.real_release_hash or real.task_id not in tasks for real in self.real_bundles):
            raise ValueError("each real bundle needs its release hash and a bundle of the same task")
        return self

    @property
    def split(self) -> Split:
        """The split that was predicted, which is the same for every synthetic bundle."""
        return self.prediction_bundles[0].split

    @property
    def all_bundles(self) -> list[PredictionBundle]:
        """The bundles on the release itself, and then those on real counterparts."""
        return [*self.prediction_bundles, *self.real_bundles]

    @property
    def backbone(self) -> BackboneIdentity | None:
        """The backbone of the first run; None for predictions that name no run."""
        return self.runs[0].backbone if self.runs else None

    @property
    def regime(self) -> Regime:
        """That of the first run. Predictions that name no run are held to the rules for frozen ones."""
        return self.runs[0].regime if self.runs else "frozen"

    def run_faults(self) -> list[str]:
        """A sentence for each way in which the runs that are named do not account for the bundles."""
        faults = [f"The run {run.run_id} was altered." for run in self.runs if not run.is_consistent]
        faults += [
            f"The runs differ in {clash}." for run in self.runs if (clash := run.clash_with(self.runs[0]))
        ]
        if self.runs and {bundle for run in self.runs for bundle in run.bundles} != set(self.all_bundles):
            faults.append("The bundles are not those that the runs recorded.")
        if self.runs and self.runs[0].data_release_hash != self.data_release_hash:
            faults.append("The runs were made on another release than the one that is named.")
        return faults


class BundleSet(_Predictions):
    """`bundles.json`: at most one bundle per task and one on its real counterpart, with their runs."""

    layout = Layout("bundles.json")

    @classmethod
    def of(cls, runs: Sequence[RunManifest]) -> Self:
        """The bundles of one model's `runs`, each on other tasks."""
        runs = sorted(runs, key=lambda run: task_order(run.bundles[0].task_id))
        bundles = sorted((own for run in runs for own in run.bundles), key=lambda b: task_order(b.task_id))
        return cls(
            prediction_bundles=[bundle for bundle in bundles if not bundle.real_release_hash],
            real_bundles=[bundle for bundle in bundles if bundle.real_release_hash],
            data_release_hash=runs[0].data_release_hash,
            runs=[run.repeatable() for run in runs],
        )


class Submission(_Predictions):
    """`submission.json`: a set of bundles under a model's and a submitter's name, ready for a board."""

    layout = Layout("submission.json")

    leaderboard_version: ReleaseVersion
    model_name: ShortText
    submitter: ShortText
    model_provenance: Text
    pre_registration_id: Text | None = None
    pretrained_on_generator: bool = False
    submission_id: str = ""
    signer: Text | None = None
    """The OpenSSH public key whose `signature` is over `content_hash`; None if it is unsigned."""
    signature: Text | None = None
    links: Annotated[dict[ShortText, Text], Field(max_length=MAX_LINKS), Since(3)] = {}
    """Addresses by what they lead to, such as `paper`."""
    pretrained_on: Annotated[list[ShortText] | None, Field(max_length=100), Since(4)] = None
    """What its runs declare, with what was added at submission. None if it is not stated."""

    @property
    def content_hash(self) -> str:
        """The hash of all fields but the id and the signature, which are both derived from it."""
        return hash_json(self.hashed("submission_id", "signature"))

    def compute_id(self) -> str:
        """What `submission_id` must be: `sub-` and the first 32 digits of `content_hash`."""
        return "sub-" + short(self.content_hash, 32)


class ReplayLog(Manifest):
    """`replay.json`: whether encoding and fitting again gave the recorded predictions."""

    layout = Layout("replay.json")

    subject_id: str
    data_release_hash: str
    backbone_fingerprint: str
    agrees: bool
    bit_exact: bool
    differences: dict[str, float]
    """Relative difference per bundle."""
    platform: dict[str, str]
    problem: Annotated[Text | None, Since(2)] = None
    """Why nothing could be compared: the backbone has another fingerprint, or does not run."""
    other_fingerprints: Annotated[dict[str, str], Since(2)] = {}
    """The replayed backbone's, in the other schemes that the run states."""
    fingerprint_unchecked: Annotated[bool, Since(4)] = False
    """Set for a baseline's run from format 1 or 2 that only its name, options and predictions identify."""
    memorized: Annotated[list[TaskKey], Since(4)] = []
    """The tasks on which the replay found the train labels memorized, whatever the run says."""


def is_imported(generators: Sequence[str]) -> bool:
    """Whether a run or a row is on recordings, from the `<generator> <revision>` of each of its datasets."""
    return bool(generators) and all(" import-" in generator for generator in generators)


def origin_text(generators: Sequence[str]) -> str:
    """Such as `made by emma-scenes r3`. The many file readers behind recordings are not listed."""
    return "imported from recordings" if is_imported(generators) else f"made by {', '.join(generators)}"
