"""A user's own Python object, named as `file.py:name` or `module:name`."""

import importlib
import os
import runpy
from typing import Any

from utils.messages import InputError, first_line

KEYS = ("backbone", "loss", "box_transform")  # of a recipe, which may name such an object
GIVEN_IN_PYTHON = "given in Python"  # what a stored recipe holds in place of such an object


def is_user_code(value: str | None) -> bool:
    return value == GIVEN_IN_PYTHON or ":" in (value or "")


def absolute(source: str) -> str:
    """The same object, from any working folder."""
    where, _, name = source.rpartition(":")
    return f"{os.path.abspath(where)}:{name}" if where.endswith(".py") else source


def load(key: str, source: str) -> Any:
    """Runs the file. `key` is the recipe key that named it."""
    if source == GIVEN_IN_PYTHON:
        raise InputError(f"this run's {key} was given in Python; pass it to train() again")
    where, _, name = source.rpartition(":")
    is_file = where.endswith(".py")
    if not where or (is_file and not os.path.isfile(where)):
        raise InputError(f"{key}={source}: should be an existing file.py:name or module:name")
    try:
        names = runpy.run_path(where) if is_file else vars(importlib.import_module(where))
    except ImportError as error:
        raise InputError(f"{key}={source}: {first_line(error)}") from error
    if not callable(names.get(name)):
        raise InputError(f"{key}={source}: {where} defines nothing callable named {name!r}")
    return names[name]
