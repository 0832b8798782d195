"""Several datasets as one: what each leaves unlabelled, and the photos that they share."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.annotations import Annotations, join, offsets_of
from data.classes import labels_in
from data.formats.common.records import DOUBLED
from data.reading.copies import twins
from data.reading.neighbours import UNMOVED
from data.reading.parsed_dataset import ParsedDataset
from utils.detections import overlap
from utils.messages import count, first_few, say


def mark_unknown(sources: Sequence[ParsedDataset]) -> None:
    """A class that one dataset labels and another does not is unknown in the other's images."""
    classes = sources[0].annotations.classes
    numbers = np.arange(len(classes)) + 1
    labels = np.array([np.isin(numbers, labels_in(classes, s.own_classes)) for s in sources])
    for source, unknown in zip(sources, labels.any(axis=0) & ~labels, strict=True):
        if source.own_classes:  # a dataset that names no class at all is all background
            known = np.tile(~unknown, (len(source.annotations), 1))
            source.annotations = replace(source.annotations, known=known)


def say_unknown(sources: Sequence[ParsedDataset]) -> None:
    lacking = []
    for source in sources:
        images = source.annotations
        if len(unknown := np.flatnonzero(~images.known[images.labelled].all(axis=0))):
            names = first_few([images.classes[k] for k in unknown])
            lacking.append(f"{source.path} does not label {names}")
    if lacking:
        say(
            f"{'; '.join(lacking)}: in those photos such objects are unknown, not background "
            "(--set completely_labelled=true says that there are none)"
        )


def merge_shared(sources: Sequence[ParsedDataset]) -> None:
    """A photo that is in several datasets gets all their labels, in the first that has splits."""
    if len(sources) < 2:
        return
    # A dataset with no splits is written with one of these names, as by `--save-labels`.
    sources = sorted(sources, key=lambda source: source.splits.keys() <= {"default", "train"})
    every = join([source.annotations for source in sources])
    starts = offsets_of([len(source.annotations) for source in sources])
    homes, earlier = np.arange(len(every)), np.zeros(0, np.int64)
    for source, start in zip(sources, starts, strict=False):
        rows = start + source.usable(source.rows("all"))
        for row, other in twins(every.take(rows), every.take(earlier)):
            homes[rows[row]] = earlier[other]
        earlier = np.append(earlier, rows[homes[rows] == rows])
        if shared := (homes[rows] != rows).sum():
            say(
                f"{source.path}: shares {count(shared, 'photo')} with another dataset; each is "
                "used once, in the other's split, with the labels of both"
            )
    every, doubled = _moved(every, homes)
    sources[0].left_out += every.tally(doubled, DOUBLED)
    every = every.keep_objects(~doubled)
    for source, start, stop in zip(sources, starts, starts[1:], strict=False):
        source.annotations = every.take(slice(start, stop))


def _moved(images: Annotations, homes: np.ndarray) -> tuple[Annotations, np.ndarray]:
    """Each image's labels go to its home. Also a mask of the boxes that were there already."""
    known, origins = images.known.copy(), images.owners
    leaves = homes != np.arange(len(images))
    np.logical_or.at(known, homes[leaves], images.known[leaves])
    order = np.argsort(homes[origins], kind="stable")
    scales = np.tile(images.sizes[homes] / images.sizes, 2)[origins]
    images = replace(images, boxes=images.boxes * scales, known=known).with_objects(
        order, offsets_of(np.bincount(homes[origins], minlength=len(images)))
    )
    origins, doubled = origins[order], np.zeros(len(order), dtype=bool)
    for row in np.unique(homes[leaves]):
        own = slice(*images.offsets[row : row + 2])
        boxes, labels = images.boxes[own], images.labels[own]
        same = (overlap(boxes[:, None], boxes) > UNMOVED) & (labels[:, None] == labels)
        doubled[own] = (same & (origins[own, None] > origins[own])).any(axis=1)
    return replace(images, labelled=images.labelled & ~leaves), doubled
