"""Where each box of the label files ends: in exactly one row."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from data.annotations import Annotations, Ledger
from data.formats.common.records import DOUBLED, NO_PHOTOS, NO_SPLIT, NOT_A_BOX
from data.reading.parsed_dataset import ParsedDataset
from utils.messages import count, first_few

TRAINED, VALIDATED, TEST, IGNORED = USED = "trained on", "validated on", "test", "ignored"
LIMIT, NEAR_HELD_OUT, LEAK = "past the limit", "too like a held-out photo", "also in training"
UNUSED, UNWANTED = "in an unused split", "not in keep_classes"
REPEATS = DOUBLED, "superseded", "in a second format"  # the object keeps another box
SET_ASIDE = LIMIT, NEAR_HELD_OUT, LEAK, UNUSED, UNWANTED, NO_SPLIT, NO_PHOTOS, NOT_A_BOX
NO_FAULT = (*USED, *REPEATS, *SET_ASIDE)  # the other reasons are faults of the files
FEWEST_LOST = 5  # fewer boxes than this are a stray label, not a lost class


def ledger_of(sources: Sequence[ParsedDataset], parts: Mapping[str, Annotations] = {}) -> Ledger:
    """`parts` gives the images of each row. An image is in the first row that has it."""
    ledger: Ledger = Counter()
    for source in dict.fromkeys(sources):
        ledger += source.left_out
        images = source.annotations
        rows = np.arange(len(images))
        tests = [rows for name, rows in source.splits.items() if "test" in name.lower()]
        fates = {name: images.among(part) for name, part in parts.items()}
        damaged = fates.get(TRAINED, False) & images.has_image & ~images.readable
        fates = {"damaged image": damaged, **fates, NO_SPLIT: ~np.isin(rows, source.rows("all"))}
        fates[TEST] = fates.get(TEST, False) | np.isin(rows, np.concatenate([[], *tests]))
        left = np.ones(len(images), dtype=bool)
        for fate, chosen in [*fates.items(), (UNUSED, left.copy())]:
            objects = (chosen & left)[images.owners]
            ignored = objects & images.difficult & (fate in USED)
            ledger += images.tally(objects & ~ignored, fate) + images.tally(ignored, IGNORED)
            left &= ~chosen
    return ledger


def by_class(ledger: Ledger) -> dict[str, dict[str, int]]:
    """For each class, its rows: those that are used, and then the reasons for leaving boxes out."""
    rows = [*USED, *sorted({row for _, row in ledger} - {*USED})]
    names = sorted({name for name, _ in ledger})
    return {name: {row: ledger[name, row] for row in rows if ledger[name, row]} for name in names}


def left_out_line(ledger: Ledger) -> str:
    reasons: Counter[str] = Counter()
    for (_, row), boxes in ledger.items():
        reasons[row] += boxes * (row not in USED)
    causes = ", ".join(f"{row} ({boxes:,})" for row, boxes in (+reasons).most_common())
    return causes and f"left out {reasons.total():,} of {count(ledger.total(), 'box')}: {causes}"


def lost_classes(ledger: Ledger) -> list[str]:
    """What to say of each class that loses most of its boxes to faults of the files."""
    messages = []
    for name, rows in by_class(ledger).items():
        faults = Counter({row: boxes for row, boxes in rows.items() if row not in NO_FAULT})
        lost, total = faults.total(), sum(n for row, n in rows.items() if row not in REPEATS)
        if name and lost >= FEWEST_LOST and 2 * lost > total:
            causes = first_few([f"{row} ({boxes:,})" for row, boxes in faults.most_common()])
            messages.append(
                f"the class {name!r} loses {lost:,} of its {count(total, 'box')}: {causes}. Fix "
                "the files that `yolov1 check` lists, or leave the class out of keep_classes; "
                "`yolov1 convert` writes a set of what is left"
            )
    return messages
