import hashlib
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from configs.recipes import load_recipe
from data.reading.copies import decode_all, digests_of, find_leaks
from data.reading.splits import training_splits
from engine.evaluate.provenance import record, seen_in_training
from tests.helpers import DOG, photo, problems, read, voc_xml, write
from tools.shapes import draw_shapes


def save(name, picture, label="dog", **options):
    write(f"set/{name}.xml", voc_xml((label, DOG[1]), size=picture.size))
    picture.save(f"set/{name}.jpg", **options)


def picture(seed):
    return draw_shapes(seed, (160, 120))[0]


def pan(seed, frames, speed=1):
    """A camera that turns by `speed` pixels each frame."""
    ground = np.random.default_rng(seed).integers(0, 256, (10, 50, 3), dtype=np.uint8)
    wide = Image.fromarray(ground).resize((400, 80))
    return [wide.crop((n, 0, n + 100, 80)) for n in range(0, frames * speed, speed)]


def split(stored=None):
    train, val, _ = training_splits(load_recipe(changes={"data": "set"}), stored)
    return train.ids.tolist(), val.ids.tolist()


def by_hash(names):
    return sorted(names, key=lambda name: hashlib.sha256(name.encode()).digest())


def test_distinct_photos_are_held_out_by_their_names_but_never_a_classs_last():
    names = by_hash(f"p{n}" for n in range(20))
    for seed, name in enumerate(names):
        save(name, picture(seed))
    assert set(split()[1]) == set(names[:2])
    for seed, name in enumerate(names[:2]):
        save(name, picture(seed), "cat")
    assert set(split()[1]) == {names[0], names[2]}


def test_roboflows_variants_and_renamed_copies_stay_on_one_side():
    for n in range(10):
        save(f"p{n}_jpg.rf.1a", picture(n))
        save(f"p{n}_jpg.rf.2b", ImageOps.mirror(picture(n)))
        save(f"q{n}", picture(n).resize((120, 90)))
    train, val = split()
    assert (len(train), len(val), len({name[1] for name in val})) == (27, 3, 1)


def test_clips_are_held_out_whole():
    for clip in range(5):
        for n, frame in enumerate(pan(clip, 6)):
            save(f"frame{6 * clip + n}", frame)
    train, val = split()
    assert (len(train), len({int(name[5:]) // 6 for name in val})) == (24, 1)


@pytest.mark.parametrize("speed", [1, 4])
def test_of_one_video_a_stretch_is_held_out_and_its_neighbours_are_not_used(speed):
    for n, frame in enumerate(pan(0, 50, speed)):
        save(f"f{n}", frame)
    train, val = (np.array([int(name[1:]) for name in names]) for names in split())
    assert (len(val), np.ptp(val)) == (5, 4) and len(train) >= 41
    assert abs(train[:, None] - val).min() == 3
    assert read(split="train").ids.size == len(train)


def test_a_stored_run_keeps_the_images_that_it_had():
    names = [f"f{n}" for n in range(20)]
    for name, frame in zip(names, pan(0, 20), strict=True):
        save(name, frame)
    images = read()
    held = np.array([name in ("f3", "f11") for name in images.ids])
    parts = {"train": images.take(~held), "val": images.take(held)}
    stored = {part: "".join(digests_of(each.files())) for part, each in parts.items()}
    assert split(stored) == tuple(each.ids.tolist() for each in parts.values())


@pytest.mark.parametrize(("size", "quality"), [((80, 60), 75), ((160, 120), 25), ((320, 200), 90)])
def test_a_photo_saved_again_leaves_validation_and_counts_as_seen(size, quality):
    for name, seed in (("train/a", 0), ("train/b", 1), ("val/c", 2)):
        save(name, picture(seed), quality=90)
    save("val/d", Image.open("set/train/a.jpg").resize(size), quality=quality)
    recipe = load_recipe(changes={"data": "set"})
    splits, whole = training_splits(recipe), read(split="val")
    assert splits.val.ids.tolist() == ["c"] and "d is in val and also in" in problems(splits.val)
    assert seen_in_training(record(recipe, splits), digests_of(whole.files())) == 1
    (leak,) = find_leaks({"train": splits.train, "val": whole}, decode_all(read())[0])
    assert "d is in val and also in train, as" in leak.message


def test_one_board_in_two_positions_is_no_copy():
    for name, x in (("train/a", 65), ("val/b", 125)):
        board = Image.fromarray(np.uint8(90 + 90 * (np.indices((240, 240)) // 30).sum(0) % 180))
        ImageDraw.Draw(board).ellipse((x, 98, x + 14, 112), fill=20)
        save(name, board)
    assert split() == (["a"], ["b"])


def test_a_photo_that_was_replaced_is_looked_at_again():
    for name in ("train/a", "val/b", "val/c"):
        write(f"set/{name}.xml", voc_xml(DOG))
        photo(f"set/{name}.jpg")
    assert split()[1] == ["b", "c"]
    Image.open("set/train/a.jpg").save("new.png")
    shutil.copy("new.png", "set/val/b.jpg")
    assert split()[1] == ["c"]
