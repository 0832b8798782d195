"""Class names: the class JSON, and when two spellings are one class."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

from configs.recipes import voc_classes
from utils.files import PathLike, read_json
from utils.messages import InputError

CLASS_FILE = "pascal_voc_classes.json"


def tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(name.split()))


def class_key(name: str) -> str:
    """The same for `Dog`, `dog ` and for composed and decomposed accents."""
    return tidy(name).casefold()


def distinct(names: Iterable[str]) -> list[str]:
    """Each class once, in order, under its first spelling."""
    return joined([[name] for name in names])


def joined(lists: Sequence[Sequence[str]]) -> list[str]:
    """Declared lists as one. Spellings are one class, unless a list itself tells them apart."""
    apart: set[str] = set()
    for names in lists:
        keys = Counter(class_key(name) for name in set(map(tidy, names)))
        apart.update(key for key, spellings in keys.items() if spellings > 1)
    classes: dict[str, str] = {}
    for name in map(tidy, chain.from_iterable(lists)):
        classes.setdefault(name if class_key(name) in apart else class_key(name), name)
    return list(classes.values())


def labels_in(classes: Sequence[str], names: Iterable[str]) -> list[int]:
    """Each name's label among `classes`, or 0 if it is none of them."""
    exact = {tidy(name): label for label, name in enumerate(classes, 1)}
    alike = {class_key(name): label for name, label in reversed(exact.items())}
    return [exact.get(tidy(name)) or alike.get(class_key(name), 0) for name in names]


def classes_for(names: Iterable[str]) -> list[str]:
    """The classes of a dataset that lists none: VOC's if they cover `names`, else sorted."""
    found = distinct(sorted(names, reverse=True))  # so that `dog` is preferred to `Dog`
    if all(labels_in(voc_classes(), found)):
        return list(voc_classes())
    return sorted(found, key=class_key)


def read_classes(path: PathLike) -> list[str]:
    """A class JSON's names in the order of their ids. It is a list, or a map either way round."""
    content = read_json(path)
    if isinstance(content, dict) and not all(str(key).isdecimal() for key in content.values()):
        names = in_id_order(content.items(), path)
    elif isinstance(content, dict):
        names = in_id_order([(number, name) for name, number in content.items()], path)
    else:
        names = content
    if not (isinstance(names, list) and names and all(_is_name(name) for name in names)):
        raise InputError(
            f'{path}: a class JSON looks like {{"cat": 1, "dog": 2}} or ["cat", "dog"]'
        )
    (name, times), *_ = Counter(map(tidy, names)).most_common()
    if times > 1:
        raise InputError(f"{path}: lists the class {name!r} twice")
    return [tidy(name) for name in names]


def in_id_order(pairs: Iterable[tuple[Any, Any]], path: PathLike) -> list[Any]:
    try:
        ordered = sorted(((int(number), name) for number, name in pairs), key=lambda pair: pair[0])
    except (TypeError, ValueError) as error:
        raise InputError(f"{path}: every class needs a whole number as its id") from error
    ids = [number for number, _ in ordered]
    if ids not in (list(range(len(ids))), list(range(1, len(ids) + 1))):
        raise InputError(f"{path}: class ids must count up from 0 or 1, with no gap or repeat")
    return [name for _, name in ordered]


def _is_name(value: Any) -> bool:
    return isinstance(value, str) and tidy(value) != ""
