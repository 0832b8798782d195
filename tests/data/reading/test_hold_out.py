import hashlib
import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageOps

from configs.recipes import load_recipe
from data.reading.copies import digests_of
from data.reading.labels import read_split
from data.reading.splits import training_splits
from engine.evaluate.provenance import record, seen_in_training
from tests.helpers import DOG, command, photo, problems, read, voc_xml, write
from tools.check import decode_all, find_leaks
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
    train, val, *_ = training_splits(load_recipe(changes={"data": "set"}), stored)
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


def test_neighbours_that_are_too_many_to_spare_train_and_are_counted():
    for n in range(40):
        frame = picture(0)
        ImageDraw.Draw(frame).rectangle([4 * n, 100, 4 * n + 6, 106], fill="red")
        save(f"f{n}", frame)
    run = training_splits(load_recipe(changes={"data": "set"}))
    assert len(run.train) >= 34 and run.neighbours == len(run.val) > 0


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


def moving(path, n, side=40, size=(320, 120)):
    """Frame `n` of a still camera, before which a box moves by 4 pixels a frame."""
    box, frame = [20 + 4 * n, 40, 20 + 4 * n + side, 40 + side], pan(1, 1)[0].resize(size)
    ImageDraw.Draw(frame).rectangle(box, fill="red")
    write(f"{path}.xml", voc_xml(("dog", box), size=size))
    frame.save(f"{path}.jpg")


@pytest.mark.parametrize("folders", [["a"], ["a", "b"]])
def test_frames_stay_apart_under_random_names_and_in_two_sets(folders):
    frames = {hashlib.sha256(bytes([n])).hexdigest()[:12]: n for n in range(40)}
    for name, n in frames.items():
        moving(f"{folders[n % len(folders)]}/{name}", n)
    recipe = load_recipe(changes={"data": folders})
    run = training_splits(recipe)
    train, val = (np.array([frames[name] for name in each.ids]) for each in run[:2])
    assert len(val) == 4 and len(train) >= 24 and abs(train[:, None] - val).min() > 4
    assert sorted(read_split(folders, "val", recipe).ids) == sorted(run.val.ids)
    resumed = training_splits(recipe, record(recipe, run))
    assert [each.files() for each in resumed[:2]] == [each.files() for each in run[:2]]


@pytest.mark.parametrize("flip", [ImageOps.mirror, ImageOps.flip])
def test_a_flipped_copy_stays_with_its_photo(flip):
    box = [110, 20, 150, 60] if flip is ImageOps.mirror else [10, 60, 50, 100]
    for n in range(10):
        save(f"p{n}", picture(n))
        write(f"set/m{n}.xml", voc_xml(("dog", box), size=(160, 120)))
        flip(picture(n)).save(f"set/m{n}.jpg")
    train, val = split()
    assert (len(train), len(val), len({name[1] for name in val})) == (18, 2, 1)


def test_a_given_split_of_one_clip_is_kept_and_its_neighbours_are_counted(capsys, monkeypatch):
    monkeypatch.setattr("tools.check.dataset_overview", lambda *_: b"")
    for n in range(15):
        moving(f"set/{'val' if n % 5 == 2 else 'train'}/f{n}", n)
    moving("set/val/later", 60)
    run = training_splits(load_recipe(changes={"data": "set"}))
    assert (len(run.train), len(run.val), run.neighbours) == (12, 4, 3)
    _, out, err = command(capsys, "check", "--data", "set", "--json")
    assert json.loads(out)["neighbours"] == 3 and "3 of the 4 validation images are near" in err


def test_a_still_cameras_photos_differ_by_their_labels():
    """The objects are too small for a thumbnail. A run that took them for copies goes on so."""
    for n in range(6):
        moving(f"set/{'val' if n < 2 else 'train'}/{'uvwxyz'[n]}", 20 * n, 2, (640, 480))
    run = training_splits(load_recipe(changes={"data": "set"}))
    assert (run.val.ids.tolist(), run.neighbours) == (["u", "v"], 0)
    digests = digests_of(read().files())
    held = digests.pop(read().ids.tolist().index("z"))
    assert split({"train": "".join(digests), "val": held}) == (["w", "x", "y"], ["z"])
