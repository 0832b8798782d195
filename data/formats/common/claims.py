"""A photo answers to one record. This rule is applied to what any reader hands over."""

from collections import defaultdict
from statistics import median_high
from typing import NamedTuple

import numpy as np

from data.formats.common.files import parent, stem
from data.formats.common.match_images import closeness, folder_match, written_folder, written_stem
from data.formats.common.records import DOUBLED, NO_IMAGE, RawLabels, Record, split_of_folder
from utils.files import shown
from utils.messages import InputError


class Claim(NamedTuple):
    """A record, and how well the photo that it found by name fits it."""

    record: Record
    splits: tuple[str, ...]
    matched: int  # how many of the photo's folders end the path that the record gives
    in_its_split: bool  # the photo lies in no other split's folder
    closeness: tuple[int, ...]  # of the label's folder and the photo's

    @property
    def strength(self) -> tuple[object, ...]:
        record = self.record
        name = written_stem(record.written) or stem(record.label_file)
        named = name == stem(record.image_file), record.written.endswith(record.image_file[-4:])
        return self.matched, named, self.in_its_split, self.closeness * record.has_own_file


def settle_claims(raw: RawLabels, root: str) -> None:
    """Leave out the records that found a namesake of their photo, or that compete for one."""
    splits: dict[int, tuple[str, ...]] = defaultdict(tuple)
    for split, rows in raw.splits.items():
        for row in rows:
            splits[row] += (split,)
    claims = []
    for row, record in enumerate(raw.records):
        if record.label_file and record.image_file and not (record.span[1] or record.reason):
            folder = parent(record.image_file)
            fits = (split_of_folder(folder, root) or "") in "".join(splits[row]) or not splits[row]
            matched = folder_match(written_folder(record.written), folder)
            near = closeness(parent(record.label_file), folder)
            claims.append(Claim(record, splits[row], matched, fits, near))

    photos = {record.image_file for record in raw.records} - {""}
    _refuse_namesakes(claims, names_repeat=len({*map(stem, photos)}) < len(photos))
    rivals = defaultdict(list)
    for claim in claims:
        if not claim.record.reason:
            rivals[claim.record.image_file].append(claim)
    for own in rivals.values():
        if len(own) > 1:
            _choose(own)
    raw.remove_left_out()


def _refuse_namesakes(claims: list[Claim], names_repeat: bool) -> None:
    """A photo is another of that name if it lies elsewhere than those of the records around it.

    A split's name says where to look only if names repeat, as people deal photos out anew.
    """
    groups = defaultdict(list)
    named = {_home(claim.record) for claim in claims if claim.matched}
    for claim in claims:
        record, folder = claim.record, written_folder(claim.record.written)
        by_split = names_repeat and not record.has_own_file
        fit = claim.matched, claim.closeness[:2], claim.in_its_split or not by_split
        groups[record.source, folder, claim.splits * by_split].append((fit, record))
    for (_, folder, _), members in groups.items():
        usual = median_high(fit for fit, _ in members)
        for fit, record in members:
            if fit < usual or (folder and not fit[0] and _home(record) in named):
                other = f"{shown(record.image_file)} has its name, but lies in another folder"
                record.leave_out(NO_IMAGE, f"has no image ({other})")


def _home(record: Record) -> tuple[str, str, str]:
    """The same for `cam1/a.jpg` and `cam2/b.jpg` in one folder, unlike another machine's path."""
    above = written_folder(written_folder(record.written))
    return record.label_file, parent(record.image_file), above


def _choose(claims: list[Claim]) -> None:
    best, *others = sorted(claims, key=lambda c: (c.strength, bool(c.splits)), reverse=True)
    photo, tied, agreed = shown(best.record.image_file), [best], True
    for claim in others:
        rival = next((other for other in tied if other.splits == claim.splits), best)
        record, owner = claim.record, rival.record
        same, is_tied = _same_objects(owner, record), claim.strength == best.strength
        one_split = claim.splits == rival.splits or not (claim.splits and rival.splits)
        if record.has_own_file:
            is_version = is_tied and stem(record.label_file) == stem(owner.label_file)
        else:
            is_version = one_split and record.label_file != owner.label_file
        if is_version and not same:
            choose = "give --data the right one (or both, to join them), or "
            raise InputError(
                f"{shown(owner.label_file)}: disagrees with {shown(record.label_file)} about "
                f"{photo}; {choose * (not record.has_own_file)}move the other out of the dataset"
            )
        if same and one_split and (is_tied or is_version):
            record.leave_out(DOUBLED)
        elif is_tied:
            tied.append(claim)
            agreed &= same  # a photo may be in two splits, which is reported as a leak
        else:
            name = owner.written or shown(owner.label_file)
            record.leave_out(NO_IMAGE, f"its image {photo} belongs to {name}")
    for claim in [] if agreed else tied:
        where = " and ".join(dict.fromkeys(split for c in tied for split in c.splits))
        differ = f"{len(tied)} records {f'in {where} ' * bool(where)}give {photo} different boxes"
        claim.record.leave_out("ambiguous record", f"{differ}, and only one may")


def _same_objects(a: Record, b: Record) -> bool:
    """In any order, and but for rounding."""
    first, second = (sorted(zip(r.names, r.boxes, strict=True)) for r in (a, b))
    return sorted(a.names) == sorted(b.names) and np.allclose(
        [box for _, box in first], [box for _, box in second], rtol=0.002, equal_nan=True
    )
