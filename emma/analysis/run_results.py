"""The table of results of some runs, in which those that differ only in head seed are one model."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from emma.analysis.results import Model, Result, Results, Setting, grouped, known_mean
from emma.analysis.sources import Source, open_comparable
from emma.errors import UsageError
from emma.files import StrPath
from emma.metrics import METRICS
from emma.recordings.catalog.declarations import seen_tasks
from emma.schemas.built_in import built_in_spec
from emma.schemas.pretraining import joined
from emma.schemas.run import is_imported
from emma.schemas.scores import up_to_perfect
from emma.schemas.suites import release_name
from emma.schemas.task import task_of
from emma.scoring import breakdowns

_METRICS = {metric.name: metric for metric in METRICS.values()}


def by_axis(sources: Sequence[Source]) -> list[Source]:
    """`sources` with their `keys`, so that no two axes of a task share a name among them.

    Within a release, a task's plain name is left to one axis at most, even where no run says which is ranked.
    """
    ranked, unranked, unknown = (defaultdict[tuple[str, str], set[str]](set) for _ in range(3))
    held_out: list[dict[tuple[str, str], str]] = []
    for source in sources:
        held_out.append({})
        if not (source.run and (scores := source.run.scores)):
            continue
        # A manifest files a result under its task whatever was held out. The breakdowns do not.
        must_look = source.is_run_folder and not scores.complete
        named = set(breakdowns.read(source.path)["task"].to_pylist()) if must_look else set()
        for task, result in scores.results.items():
            place, axis = (source.run.data_release_hash, str(task)), str(result.axis)
            held_out[-1][place] = axis
            if scores.complete or task in named:
                ranked[place].add(axis)
            else:
                (unranked if f"{task}.{axis}" in named else unknown)[place].add(axis)

    def is_ranked(place: tuple[str, str], axis: str) -> bool:
        spec = built_in_spec(task_of(place[1]))
        candidates = {str(spec.ood_axis)} if spec else unknown[place]
        return {axis} == (ranked[place] or candidates - unranked[place])

    return [
        replace(source, keys={p[1]: f"{p[1]}.{axis}" for p, axis in own.items() if not is_ranked(p, axis)})
        for source, own in zip(sources, held_out, strict=True)
    ]


def _over_seeds(lines: Sequence[Result]) -> Result:
    """The mean of some runs' `lines` on one task. A run's own further seeds count too."""
    by_seed = {seed: score for line in lines for seed, score in line.by_seed.items()}
    mean, interval, details = fmean(by_seed.values()), None, lines[0].details
    if reaches := [[end - line.score for end in line.interval] for line in lines if line.interval]:
        interval = mean + fmean(low for low, _ in reaches), mean + fmean(high for _, high in reaches)
        if not details:
            interval = up_to_perfect(mean, interval)
        elif len(by_seed) > 1 and details.metric in _METRICS:
            interval = _METRICS[details.metric]().bounded(interval)
    if details:
        stored = [line.details for line in lines if line.details]
        names = ("score", "normalized", "in_distribution", "ood_gap")
        means = {name: known_mean(getattr(own, name) for own in stored) for name in names}
        folds = {fold: fmean(own.folds[fold] for own in stored) for fold in details.folds}
        details = details.model_copy(update={**means, "folds": folds})
    return replace(lines[0], score=mean, interval=interval, by_seed=by_seed, details=details)


def model_of(seeds: Sequence[Source]) -> Model:
    """The model whose head seeds these are."""
    manifest, run = seeds[0].manifest, seeds[0].run
    runs, backbone = [source.run for source in seeds if source.run], run.backbone if run else None
    lines = grouped((line for source in seeds for line in source.results()), lambda line: line.task)
    means = [own.scores.means for own in runs if own.scores and own.scores.means]
    tracks = grouped((pair for source in seeds for pair in source.track_means()), lambda pair: pair[0])
    declared = joined(*(source.pretrained_on for source in seeds))
    details = {task: own[0].details for task, own in lines.items() if own[0].details}
    return Model(
        name=seeds[0].name,
        setting=Setting(
            release_hash=manifest.data_release_hash,
            release_name=release_name(manifest.data_release_hash),
            split=manifest.split,
            regime=manifest.regime,
            is_quick=bool(run and run.quick),
            own_classes="".join(run.fitting_recipe.partition(", with ")[1:]) if run else "",
            is_real=bool(run and is_imported(run.generators)),
        ),
        results={task: _over_seeds(own) for task, own in lines.items()},
        means={name: fmean(own[name] for own in means) for name in means[0]} if means else {},
        tracks={track: _over_seeds([line for _, line in own]) for track, own in tracks.items()},
        fingerprint=backbone.pairing_key if backbone else None,
        pretrained_on=declared,
        seen=seen_tasks(declared, (own for source in seeds for own in source.runs), details),
        runs=runs,
        paths=[source.path for source in seeds],
        reference=seeds[0].reference,
    )


def group_seeds(sources: Iterable[Source]) -> Results:
    """The models among `sources`, in order. A seed that a model already has starts another model."""
    groups: dict[Hashable, list[Source]] = {}
    seen = Counter[Hashable]()
    for index, source in enumerate(sources):
        if source.run and (traits := source.traits):
            seen[traits, source.run.seed] += 1
            groups.setdefault((traits, seen[traits, source.run.seed]), []).append(source)
        else:
            groups[index] = [source]
    return Results(map(model_of, groups.values()))


def read_runs(paths: Sequence[StrPath], names: Sequence[str] = ()) -> Results:
    """The results of some runs, bundles or submissions.

    Without one of `names` for each, a model is named after its backbone, or its folder if backbones share a
    name. References need none.
    """
    models = group_seeds(by_axis(open_comparable(paths)))
    own = [model for model in models if len(names) == len(models) or not model.reference]
    if names and len(names) != len(own):
        raise UsageError(
            f"--name is needed once for each of these {len(own)}, not {len(names)} times: "
            f"{', '.join(model.address for model in own)}. Runs that differ only in head seed are one model."
        )
    given = dict(zip(own, names, strict=False))
    chosen = {model: given.get(model, model.name) for model in models}
    for instead in (lambda model: model.path.resolve().name, lambda model: model.address):
        keys = {model: (chosen[model], model.setting.regime, model.setting.is_real) for model in models}
        counts = Counter(keys.values())
        chosen |= {m: instead(m) for m in models if counts[keys[m]] > 1 and m not in given}
    return Results(replace(model, name=name) for model, name in chosen.items())
