"""Finding recipes and resolving them: `extends`, the generator's defaults, and the tasks that they name."""

import json
import os
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from emma.datasets.generator import load_generator, working_generators
from emma.datasets.sites import locate, resolve_pins
from emma.datasets.yaml_files import Place, read_yaml, to_yaml
from emma.errors import DeclarationError, InvalidInputError, RecipeError, SiteError, suggest
from emma.files import StrPath
from emma.primitives import AXIS_ALIASES, OODAxis, ReleaseVersion
from emma.readout.recipes import HEADS_2, fitting_recipe
from emma.schemas.base import check_version, dotted, explain
from emma.schemas.built_in import TASK_SPECS, needs_no_declaration
from emma.schemas.recipe import DatasetRecipe, RfgenRecipe
from emma.schemas.release import USUAL_LABEL_TYPES
from emma.schemas.site import MAX_SITES, SitePin
from emma.schemas.task import LABEL_PATTERN, MAX_TASKS, TaskDeclaration
from emma.tasks.registry import build_task, known_tasks

MAX_EXTENDS = 16

RecipeSource = StrPath | DatasetRecipe
_RESERVED = ("ood_avg", "breakdowns", "probes")


def built_ins() -> tuple[dict[str, Path], dict[str, list[str]]]:
    """The recipe files by dataset id, and the suites, of every installed generator."""
    recipes: dict[str, Path] = {}
    suites: dict[str, list[str]] = {}
    for generator in working_generators():
        if generator.recipe_folder:
            recipes |= {path.stem: path for path in sorted(generator.recipe_folder.glob("*.yaml"))}
        suites |= {name: list(members) for name, members in generator.suites.items()}
    return recipes, suites


def load_recipe(source: RecipeSource) -> DatasetRecipe:
    """A YAML file, a built-in dataset id or a recipe object, fully resolved.

    What it `extends`, the generator's defaults and its revision are filled in. A RecipeError gives the file
    and line of each fault.
    """
    if isinstance(source, DatasetRecipe):
        # Pins know where their packs are.
        rfgen = source.rfgen.plain("sites") | {"sites": source.rfgen.sites}
        return _resolve(dict(source) | {"rfgen": rfgen}, {(): source.dataset_id})
    return _resolve(*_compose(_find(os.fspath(source), Path()), []))


def load_recipes(sources: RecipeSource | Iterable[RecipeSource]) -> list[DatasetRecipe]:
    """Any mix of recipes and suites as resolved recipes, once each and sorted by id.

    One of them moves to the revision of another, if that gives the same samples.
    """
    recipes: dict[str, DatasetRecipe] = {}
    for recipe in map(load_recipe, expand_suites(sources)):
        if recipes.setdefault(recipe.dataset_id.lower(), recipe) != recipe:
            raise RecipeError(f"Two different recipes have the dataset_id {recipe.dataset_id}; rename one.")
    if not recipes:
        raise RecipeError("No recipe was given.")
    pins = sorted({(recipe.rfgen.generator, recipe.rfgen.commit) for recipe in recipes.values()})
    for name, revision in pins:
        later = load_generator(name, revision)
        for recipe in recipes.values():
            rfgen = recipe.rfgen
            if (rfgen.generator, rfgen.commit) == (name, later.continues) and later.repeats(rfgen):
                recipe.rfgen = rfgen.model_copy(update={"commit": revision})
    return [recipes[name] for name in sorted(recipes)]


def require_versions_named(sources: Iterable[RecipeSource]) -> None:
    """Refuse to make new scenes from a recipe of v0.3 or later that would get the oldest revision or heads.

    Those are what a recipe means by naming none, so that earlier recipes keep their bytes and scores.
    """
    for source in sources:
        recipe = load_recipe(source)
        if recipe.version.order < ReleaseVersion.V0_3.order:
            continue
        if isinstance(source, DatasetRecipe):
            commit, names_heads = source.rfgen.commit, "fitting_recipe" in source.model_fields_set
        else:
            content = _compose(_find(os.fspath(source), Path()), [])[0]
            # A recipe that EMMA wrote states its format, and leaves out the oldest heads where it has them.
            commit = content["rfgen"].get("commit")
            names_heads = "fitting_recipe" in content or "format_version" in content
        lacking = []
        if not commit and (later := load_generator(recipe.rfgen.generator).later_revisions):
            lacking.append(f"rfgen.commit (the newest is {later[-1].revision})")
        if not names_heads:
            lacking.append(f"fitting_recipe (the newest is {HEADS_2.name})")
        if lacking:
            raise RecipeError(
                f"{recipe.dataset_id} is of version {recipe.version}, so it must name "
                f"{' and '.join(lacking)}. A recipe that extends a built-in one of {recipe.version} has both."
            )


def expand_suites(sources: RecipeSource | Iterable[RecipeSource]) -> list[RecipeSource]:
    """One or several `sources` as a list, in which each suite's name is replaced by its recipes."""
    if isinstance(sources, str | os.PathLike | DatasetRecipe):
        sources = [sources]
    suites = built_ins()[1]
    expanded: list[RecipeSource] = []
    for source in sources:
        is_suite = isinstance(source, str) and source in suites and not os.path.isfile(source)
        expanded += suites[str(source)] if is_suite else [source]
    return expanded


def recipe_files(sources: Iterable[RecipeSource]) -> list[Path]:
    """Every file that the recipes are read from, `extends` included."""
    files: list[Path] = []
    for source in sources:
        if not isinstance(source, DatasetRecipe):
            chain: list[Path] = []
            _compose(_find(os.fspath(source), Path()), chain)
            files += chain
    return files


def dump_recipe(recipe: DatasetRecipe) -> str:
    """`recipe` as YAML text that `load_recipe` reads back from a file."""
    return to_yaml(recipe.plain())


def recipe_schema() -> dict[str, Any]:
    """The JSON Schema of a recipe file, with the built-in generator's configuration, for editors."""
    from emma.targets import declared_kinds

    schema, default = DatasetRecipe.model_json_schema(), RfgenRecipe().generator
    generator, configs = load_generator(default), []
    for revision in (generator, *generator.later_revisions):
        # Revisions may give their parts the same names.
        text = json.dumps(revision.config_schema()).replace("#/$defs/", f"#/$defs/{revision.revision}-")
        configs.append(config := json.loads(text))
        schema["$defs"] |= {
            f"{revision.revision}-{name}": part for name, part in config.pop("$defs", {}).items()
        }
    schema["$defs"]["RfgenRecipe"] |= {
        "if": {"properties": {"generator": {"const": default}}},
        "then": {"properties": {"config": {"anyOf": configs} if configs[1:] else configs[0]}},
    }
    # A recipe that extends another inherits what it leaves out.
    schema["properties"]["extends"] = {
        "type": "string",
        "description": "A recipe file or a built-in dataset id.",
    }
    # A null takes an inherited entry away.
    labels, splits, tasks = (schema["properties"][name] for name in ("label_extraction", "splits", "tasks"))
    named = [*labels["patternProperties"].values(), *tasks["patternProperties"].values()]
    for entry in (*named, splits["additionalProperties"]):
        given = dict(entry)
        entry.clear()
        entry["anyOf"] = [given, {"type": "null"}]
    schema["$defs"]["SitePin"] = {"anyOf": [{"type": "string"}, schema["$defs"]["SitePin"]]}
    schema["$defs"]["TaskDeclaration"]["properties"]["kind"]["examples"] = list(declared_kinds())
    schema["$defs"]["_TypedSeeds"].pop("required")
    # The first of `tasks` can stand in for `task_id`.
    required = [key for key in schema.pop("required") if key != "task_id"]
    return schema | {"if": {"required": ["extends"]}, "else": {"required": required}}


def _find(name: str, folder: Path) -> Path:
    if os.path.isfile(folder / name):
        return folder / name
    recipes, suites = built_ins()
    if name in recipes:
        return recipes[name]
    if name in suites:
        raise RecipeError(f"{name} is a suite; name one of its recipes: {', '.join(suites[name])}.")
    raise RecipeError(
        f"{folder / name} is neither a file nor a built-in. {suggest(name, [*suites, *recipes])}"
    )


def _compose(path: Path, chain: list[Path]) -> tuple[dict[str, Any], dict[Place, str]]:
    if path.resolve() in chain:
        raise RecipeError(f"{path} extends itself, through {' and '.join(link.name for link in chain)}.")
    if len(chain) > MAX_EXTENDS:
        raise RecipeError(f"{path} ends a chain of more than the limit of {MAX_EXTENDS} `extends`.")
    chain.append(path.resolve())
    content, lines = read_yaml(path)
    check_version(content, path)
    _locate_sites(content, path.parent, lines)
    if "extends" not in content:
        return _merge({}, content), lines
    parent = content.pop("extends")
    if not isinstance(parent, str):
        raise RecipeError(f"{lines['extends',]}: extends takes one file or built-in dataset id.")
    base, base_lines = _compose(_find(parent.replace("\\", "/"), path.parent), chain)
    return _merge(base, content), base_lines | lines


def _locate_sites(content: dict[str, Any], folder: Path, lines: dict[Place, str]) -> None:
    """Done file by file, because a pack's path is relative to the recipe that names it."""
    rfgen = content.get("rfgen")
    sites = rfgen.get("sites") if isinstance(rfgen, dict) else None
    for number, site in enumerate(sites if isinstance(sites, list) and len(sites) <= MAX_SITES else []):
        try:
            sites[number] = locate(SitePin.model_validate(site), folder)  # type: ignore[index]
        except ValidationError:
            continue  # Reported with the recipe's other faults.
        except SiteError as error:
            raise RecipeError(f"{lines['rfgen', 'sites']}: rfgen.sites: {error}") from None


def _merge(base: dict[str, Any], override: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, null removes a key, and all else replaces."""
    merged = dict(base)
    if "start" in base and override.keys() & {"stop", "count"}:
        # Each of the two implies the other, so an inherited one would contradict the new one.
        merged = {"start": base["start"]}
    if override.get("generator") not in (None, base.get("generator", RfgenRecipe().generator)):
        merged.pop("commit", None)  # An inherited revision is that of another generator.
    for key, value in override.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, dict):
            merged[key] = _merge(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _resolve(content: dict[str, Any], lines: dict[Place, str]) -> DatasetRecipe:
    def refuse(faults: list[tuple[Place, str]]) -> RecipeError:
        def line(place: Place) -> str:
            return lines.get(place) or line(place[:-1])

        return RecipeError(
            "\n".join(f"{line(place)}: {dotted(place)}: {text}" for place, text in faults[:10])
        )

    within: Place = ()
    try:
        if isinstance(declared := content.get("tasks"), dict) and declared:
            content = {"task_id": next(iter(declared))} | content
        recipe = DatasetRecipe.model_validate(content)
        for task in {recipe.task_id, *recipe.tasks} & TASK_SPECS.keys():
            TASK_SPECS[task].require_release(recipe.version)
        within = ("tasks",) if recipe.tasks else ("task_id",)
        describe_recipe(recipe)
        within = ("fitting_recipe",)
        fitting_recipe(recipe.fitting_recipe)
        rfgen, within = recipe.rfgen, ("rfgen", "generator")
        load_generator(rfgen.generator)
        within = ("rfgen", "commit")
        generator = load_generator(rfgen.generator, rfgen.commit)
        within = ("rfgen", "sites")
        if rfgen.sites and not generator.takes_sites:
            raise ValueError(
                f"revision {generator.revision} has no sites. Name one that has in rfgen.commit."
            )
        sites = resolve_pins(rfgen.sites)
        within = ("rfgen", "config")
        config = generator.resolve(rfgen.config, rfgen.array)
        recipe.rfgen = rfgen.model_copy(
            update={"commit": generator.revision, "config": config, "sites": sites}
        )
        _ = recipe.content_hash  # Raises ValueError for a number or text that RFC 8785 cannot hold.
    except ValidationError as error:
        raise refuse([((*within, *place), text) for place, text in explain(error)]) from None
    except (ValueError, InvalidInputError) as error:
        raise refuse([(within, str(error))]) from None
    return recipe


def _check_name(name: str, declaration: TaskDeclaration, earlier: Collection[str]) -> None:
    known = known_tasks()
    if not declaration.kind and name not in known:
        raise DeclarationError(
            f"No task '{name}' is built in or installed. To declare it, give its kind: classification, "
            f"regression, position, detection or novelty. {suggest(name, known)}"
        )
    # File names are made of task ids, and some file systems ignore letter case.
    for other in (*earlier, *_RESERVED, *(known if declaration.kind else ())):
        if other.lower() == name.lower():
            raise DeclarationError(
                f"The name '{name}' clashes with '{other}', which is taken. Choose another."
            )


def describe_tasks(declarations: Mapping[str, TaskDeclaration]) -> dict[str, Any]:
    """The fields `tasks` and `label_types` of a DatasetEntry."""
    if len(declarations) > MAX_TASKS:
        raise DeclarationError(f"{len(declarations)} tasks are past the limit of {MAX_TASKS}.")
    tasks: dict[str, TaskDeclaration] = {}
    types: dict[str, str] = {}
    for name, declaration in declarations.items():
        _check_name(name, declaration, tasks)
        spec = build_task(name, declaration).spec
        axes = [spec.ood_axis, *spec.secondary_axes]
        if not re.fullmatch(LABEL_PATTERN, spec.label):
            raise DeclarationError(
                f"{name} needs a label: a name of lower-case letters, digits and underscores."
            )
        usual_axis = build_task(name, TaskDeclaration(kind=declaration.kind)).ood_axis
        if spec.withholds_classes and axes != [usual_axis]:
            raise DeclarationError(f"{name} holds out classes of {spec.label}, so leave out its hold_out.")
        if spec.label in axes and not spec.withholds_classes:
            raise DeclarationError(
                f"{name} would hold out {spec.label}, the very label that it predicts. Hold out another "
                "column."
            )
        for label, kind in spec.label_types.items():
            if types.setdefault(label, kind) != kind:
                raise DeclarationError(
                    f"The label {label} is a {types[label]} to one task and a {kind} to {name}. "
                    "Give one of them a copy of it under another name."
                )
        tasks[name] = TaskDeclaration(
            kind=declaration.kind,
            label=spec.label,
            hold_out=list(dict.fromkeys(axes)),
            in_ood_avg=spec.in_ood_avg,
            prompt=spec.prompt,
        )
    unusual = {label: kind for label, kind in types.items() if kind != USUAL_LABEL_TYPES.get(label)}
    return {"tasks": tasks, "label_types": unusual}


def describe_recipe(recipe: DatasetRecipe) -> dict[str, Any]:
    """The fields `tasks`, `label_types` and `axes` of a DatasetEntry; none for a plain built-in task."""
    paths, declarations = recipe.label_extraction, dict(recipe.tasks)
    if not declarations and needs_no_declaration(recipe.task_id):
        return {}
    declarations.setdefault(recipe.task_id, TaskDeclaration())
    fields = describe_tasks(declarations)
    axes: dict[str, str] = {}
    for name, task in fields["tasks"].items():
        spec = build_task(name, task).spec
        for label in spec.labels:
            if label not in paths:
                raise DeclarationError(f"{name} needs '{label}' in label_extraction. {suggest(label, paths)}")
        if spec.withholds_classes:
            continue
        task.hold_out = [axis if axis in paths else AXIS_ALIASES.get(axis, axis) for axis in task.hold_out]
        own = [axis for axis in task.hold_out if axis in paths or axis not in list(OODAxis)]
        axes |= {axis: paths.get(axis, f"scene[].{axis}") for axis in own}
    return fields | {"axes": axes}
