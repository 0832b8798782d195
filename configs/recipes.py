"""Reading and writing recipes: `default.yaml`, then a named recipe or file, then single keys."""

import os
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from pydantic import ValidationError

from configs import migrate
from configs.schema import Recipe
from utils.files import PathLike, parse_yaml, read_json, read_yaml
from utils.messages import InputError, suggestion

FOLDER = Path(__file__).parent


class Stated(NamedTuple):
    """A recipe file's keys, not yet checked, and what its version means by the others."""

    keys: dict[str, Any]
    implied: dict[str, Any]


def load_recipe(
    config: PathLike | None = None,
    changes: Mapping[str, Any] | None = None,
    beneath: Mapping[str, Any] | None = None,
) -> Recipe:
    """The default recipe, overlaid in turn with `beneath`, `config` and `changes`.

    Each value is checked here; `configs.conflicts` checks how they go together.
    """
    stated, implied = read_recipe(config)
    changes = {key: _plain(value) for key, value in (changes or {}).items()}
    _check_keys(changes, "")
    try:
        return Recipe(**{**defaults(), **implied, **(beneath or {}), **stated, **changes})
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        where = f"{config}: " if key in stated and key not in changes else ""
        raise InputError(where + explain(error)) from error


def read_recipe(config: PathLike | None, extended_by: tuple[Path, ...] = ()) -> Stated:
    """The keys that a recipe sets, with those of the recipe that it `extends`."""
    if config in (None, "default"):
        return Stated({}, {})
    path = _find(config, extended_by[-1] if extended_by else None)
    if path.resolve() in [other.resolve() for other in extended_by]:
        raise InputError(f"{path}: extends itself, directly or through another recipe")
    version, values = _read(path)
    parent = values.pop("extends", None)
    base = read_recipe(parent and str(parent), (*extended_by, path))
    return Stated(base.keys | values, base.implied | migrate.implied(version))


def explain(error: ValidationError) -> str:
    """The first fault that the schema found, in one line."""
    first, *_ = errors = error.errors()
    if not first["loc"]:
        return first["msg"].removeprefix("Value error, ")
    key = first["loc"][0]
    if first["type"] in ("missing", "extra_forbidden"):
        return f"{key} is {'missing' if first['type'] == 'missing' else 'unknown'}"
    rules = [e["msg"].removeprefix("Input should be ") for e in errors if e["loc"][0] == key]
    return f"{key} must be {', or '.join(rules)}; not {first['input']!r:.80}"


def parse_settings(settings: Iterable[str]) -> dict[str, Any]:
    """`--set`'s KEY=VALUE words. A value is read as in a recipe file; `a,b` is a list."""
    changes = {}
    for setting in settings:
        key, equals, text = (part.strip() for part in setting.partition("="))
        if not equals:
            raise InputError(f"--set takes KEY=VALUE, not {setting!r}")
        if key in ("keep_classes", "blocks", "short_sides", "freeze") and not text.startswith("["):
            text = f"[{text}]"
        changes[key] = parse_yaml(text, f"--set {setting}", _TextLoader)
    return changes


def dump_recipe(recipe: Mapping[str, Any]) -> str:
    values = {"version": migrate.RECIPE_VERSION} | {key: recipe[key] for key in defaults()}
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


@cache
def voc_classes() -> tuple[str, ...]:
    ids = read_json(FOLDER / "pascal_voc_classes.json")
    return tuple(sorted(ids, key=ids.get))


class _TextLoader(yaml.SafeLoader):
    """Leaves numbers and yes/no to the schema, so that a class called `no` or `007` stays text."""


for _kind in ("bool", "int", "float", "timestamp"):
    _TextLoader.add_constructor(f"tag:yaml.org,2002:{_kind}", lambda _, node: node.value)


@cache
def defaults() -> dict[str, Any]:
    return _read(FOLDER / "default.yaml")[1]


def _find(config: Any, extended_by: Path | None) -> Path:
    home = extended_by.parent if extended_by else Path()
    for path in (home / config, FOLDER / f"{config}.yaml"):
        if path.is_file():
            return path
    names = ", ".join(sorted(path.stem for path in FOLDER.glob("*.yaml")))
    where = f"{extended_by}: extends" if extended_by else "--config"
    if config in migrate.RENAMED:
        raise InputError(f"{where} {config}: that recipe is now {migrate.RENAMED[config]}")
    raise InputError(f"{where} {config}: is neither a file nor one of the recipes {names}")


def _read(path: Path) -> tuple[int, dict[str, Any]]:
    """Its version, which is today's unless it names one, and its keys in today's words."""
    values = read_yaml(path, _TextLoader) or {}
    if not isinstance(values, dict):
        raise InputError(f"{path}: a recipe is lines of `key: value`")
    newest = migrate.RECIPE_VERSION
    version = str(values.pop("version", newest))
    if version not in map(str, range(1, newest + 1)):
        raise InputError(f"{path}: has recipe version {version}, and this release reads {newest}")
    values = migrate.recipe(values, int(version), path)
    _check_keys(values.keys() - {"extends"}, f"{path}: ")
    return int(version), values


def _check_keys(values: Iterable[str], where: str) -> None:
    for key in values:
        if key not in Recipe.model_fields:
            meant = suggestion(str(key), Recipe.model_fields, "configs/default.yaml lists them all")
            raise InputError(f"{where}unknown recipe key {key!r}; {meant}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return os.fspath(value) if isinstance(value, os.PathLike) else value
