"""A photo's own labels, from the datasets of `predict.py --data`."""

import filecmp
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from configs.recipes import load_recipe
from data.annotations import unescaped
from data.classes import labels_in
from data.reading.labels import announce, open_sources
from utils.files import PathLike, percent_encode
from utils.messages import first_few, say


class PhotoLabels:
    """Finds a photo by its name and its bytes, so a copy counts and a namesake does not."""

    def __init__(self, data: Sequence[PathLike], classes: list[str]) -> None:
        self._classes, self._by_name = classes, defaultdict(list)
        for source in open_sources(data, load_recipe()):
            files = map(unescaped, source.annotations.image_files.tolist())
            for row, file in enumerate(files):
                if source.annotations.labelled[row]:
                    self._by_name[os.path.basename(file)].append((file, source, row))

    def of(self, photo: str) -> list[dict[str, Any]]:
        """Its objects, with boxes in pixels and the weights' own labels."""
        warning = f"warning: {percent_encode(photo)}:"
        namesakes = self._by_name[os.path.basename(photo)]
        found = [entry for entry in namesakes if filecmp.cmp(entry[0], photo, shallow=False)]
        if not found:
            say(f"{warning} is not a labelled photo of --data, so its page has no true boxes")
            return []
        _, source, row = found[0]
        announce([problem for where, problem in source.problems if where == row])
        boxes, labels, difficult = (part.tolist() for part in source.annotations.objects(row))
        names = [source.annotations.classes[label - 1] for label in labels]
        labels = labels_in(self._classes, names)
        if unknown := {name for name, label in zip(names, labels, strict=True) if not label}:
            listed = first_few(sorted(map(repr, unknown)))
            say(f"{warning} the weights know no {listed}, so its page leaves those boxes out")
        objects = zip(boxes, labels, difficult, strict=True)
        return [{"box": box, "label": k, "difficult": hard} for box, k, hard in objects if k]
