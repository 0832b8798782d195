"""Which images are scored, and what is said when the model has seen them."""

import json
import shutil
from pathlib import Path

import pytest
from PIL import Image

from configs.recipes import load_recipe
from data.reading.copies import digests_of
from data.reading.splits import training_splits
from engine.evaluate.from_files import save_results
from engine.evaluate.provenance import listed, record, seen_in_training, warn_if_trained_on
from engine.evaluate.scoring import evaluate
from engine.train.train import train
from tests.helpers import DOG, FIXTURES, TINY, command, photo, read, voc_set, voc_xml, write

IDS = [f"p{i}" for i in range(20)]


@pytest.fixture(autouse=True)
def no_chart(monkeypatch):
    """It takes longer than all the rest."""
    monkeypatch.setattr("utils.plots.precision_recall", lambda *_: b"")


def photos(**splits):
    lists = {name: "\n".join(ids) for name, ids in splits.items()}
    return voc_set("set", lists, **dict.fromkeys(IDS, voc_xml(DOG)))


def scored(capsys, data, *arguments, out="out"):
    shutil.rmtree(out, ignore_errors=True)
    status, text, err = command(
        capsys, "evaluate", "--json", "--out", out, "--data", data, *arguments
    )
    assert status == 0, err
    return json.loads(text), err


def test_after_training_on_trainval_its_own_tenth_is_scored_wherever_the_photos_went(capsys):
    run = train(photos(train=IDS[:10], val=IDS[10:]), **TINY, train_split="trainval")
    held_out = training_splits(load_recipe(run.folder / "config.yaml")).val.ids.tolist()
    own = evaluate(run.folder, "set")
    assert set(own.scored.images.ids) == set(held_out) and own.seen_in_training == 0
    assert own.warnings == []

    seen = len(set(IDS[10:]) - set(held_out))
    result, err = scored(capsys, "set", "--split", "val")
    warning = f"trained on {seen} of the 10 scored images"
    assert result["seen_in_training"] == seen and warning in err
    assert warning in Path("out/report.html").read_text(encoding="utf-8")

    for name in IDS:
        shutil.copy(f"set/JPEGImages/{name}.jpg", write(f"moved/new_{name}.jpg"))
        write(f"moved/new_{name}.xml", voc_xml(DOG))
    assert evaluate(run.folder, "moved", "all").seen_in_training == 18
    moved = evaluate(run.folder, "moved").scored.images.ids.tolist()
    assert sorted(moved) == sorted(f"new_{name}" for name in held_out)

    # Its result files are scored on those images too, not on all of val.
    scored(capsys, "set")
    assert scored(capsys, "set", "--detections", "out", out="again")[0]["images"] == 2


def test_result_files_are_scored_on_the_images_that_they_cover(capsys):
    data = photos(test=IDS[:6], val=IDS[6:8])
    write("found/comp4_det_test_dog.txt", "".join(f"{i} 0.9 10 20 50 60\n" for i in IDS))
    first = evaluate(None, data, "test", detections="found", limit=2)
    Path("e1").mkdir()
    save_results(first.detections, first.scored, Path("e1"))
    for split in (None, "test", "all"):
        again = evaluate(None, data, split, detections="e1")
        assert (again.map, again.scored.digests) == (1, first.scored.digests)
    assert "of 2 of the 6 images" in capsys.readouterr().err
    Path("e1/images.json").unlink()
    evaluate(None, data, "test", detections="e1")
    assert "no detection in 4 of the 6 images" in capsys.readouterr().err


def test_a_runs_own_background_photos_are_scored_as_in_its_validation():
    for number in range(10):
        photo(f"empty/{number}.jpg")
    run = train(photos(train=IDS[:4], val=["p4"]), **TINY, background="empty")
    own = evaluate(run.folder, "set", background="empty")
    assert len(own.false_alarms) == 2 and own.seen_in_training == 0
    assert evaluate(run.folder, "set").scored.images.ids.tolist() == ["p4"]


def test_near_frames_in_training_are_counted_beside_the_score(capsys):
    photos(train=IDS[:3], val=IDS[3:6])
    mirrored = Image.open("set/JPEGImages/p0.jpg").transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    mirrored.save("set/JPEGImages/p3.jpg")
    write("set/Annotations/p3.xml", voc_xml(("dog", [50, 20, 90, 60])))
    write("found/p3.txt", "dog 0.9 10 20 50 60")
    result, err = scored(capsys, "set", "--detections", "found")
    note = "1 of the 3 images are near frames, mirror images or copies"
    assert result["neighbours"] == 1 and note in err.partition("mAP")[2]
    assert note in Path("out/report.html").read_text(encoding="utf-8")


def test_without_a_hold_out_every_scored_image_was_seen(capsys):
    train(photos(), **TINY, hold_out=False)
    result, err = scored(capsys, "set")
    assert result["seen_in_training"] == 2 and "trained on 2 of the 2" in err


def test_other_data_and_changed_data_are_scored_on_their_val():
    run = train(photos(train=IDS[:4], val=IDS[4:8]), **TINY)
    other = voc_set("other", {"val": "x\ny"}, x=voc_xml(DOG), y=voc_xml(DOG))
    shutil.copy("set/JPEGImages/p4.jpg", "other/JPEGImages/x.jpg")
    assert evaluate(run.folder, other).scored.images.ids.tolist() == ["x", "y"]
    write("set/JPEGImages/p4.jpg", b"")  # its objects now count as missed
    assert evaluate(run.folder, "set").scored.images.ids.tolist() == IDS[4:8]


def test_weights_of_version_1_have_no_record(capsys):
    data = voc_set(splits={"val": "a"}, a=voc_xml(("circle", DOG[1])))
    result, err = scored(capsys, data, "--weights", FIXTURES / "version_1")
    assert result["seen_in_training"] is None
    assert err.count("no record of their training images") == 1


@pytest.mark.parametrize("change", ["none", "a renamed copy", "no images"])
def test_a_test_split_that_repeats_training_images_is_reported(capsys, change):
    photos(train=IDS[:4], val=["p4"], test=[*IDS[:3], "p5"])
    write("found/comp4_det_test_dog.txt", "p5 1 10 20 50 60")
    if change == "a renamed copy":
        shutil.copy("set/JPEGImages/p3.jpg", "set/JPEGImages/p5.jpg")
    if change == "no images":
        shutil.rmtree("set/JPEGImages")
    leaks = 4 if change == "a renamed copy" else 3
    _, err = scored(capsys, "set", "--detections", "found")
    assert f"a leak: the train split also holds {leaks} of the 4 test images (p0, p1, p2" in err


def test_with_an_empty_val_list_training_and_scoring_take_the_same_tenth():
    val = training_splits(load_recipe(changes={"data": photos(train=IDS, val=[])})).val
    assert len(val) == 2 and read(split="val").ids.tolist() == val.ids.tolist()


def test_joined_sets_are_scored_on_the_hold_out_of_their_training():
    """The second set holds copies of the first's photos, so the two can't be divided apart."""
    data = [photos(), voc_set("more", **{f"q{i}": voc_xml(DOG) for i in range(20)})]
    for i in range(10):
        Image.open(f"set/JPEGImages/p{i}.jpg").save(f"more/JPEGImages/q{i}.jpg", quality=60)
    val = training_splits(load_recipe(changes={"data": data})).val
    scored = evaluate(None, data, detections=write("found.json", "[]")).scored.images
    assert len(val) and sorted(scored.image_files) == sorted(val.image_files)


def test_the_record_follows_content_and_labels():
    def recorded(data="set", earlier=None):
        recipe = load_recipe(changes={"data": data})
        return record(recipe, training_splits(recipe), earlier)

    photos(train=IDS[:3], val=["p3", "p4"])
    first = recorded()
    write("set/ImageSets/Main/val.txt", "p4\np3")
    assert recorded(shutil.copytree("set", "copy")) == first == json.loads(json.dumps(first))

    write("set/Annotations/p3.xml", voc_xml(("dog", [10, 20, 50, 61])))
    assert [key for key, value in recorded().items() if value != first[key]] == ["val_labels"]
    photo("set/JPEGImages/p0.jpg", quality=50)
    assert len(listed(recorded(), "train")) == 3
    assert len(listed(recorded(earlier=first), "train")) == 4


def test_training_is_warned_of_validation_images_that_its_weights_know(capsys):
    recipe = load_recipe(changes={"data": photos(train=IDS[:3], val=IDS[3:5], test=IDS[1:5])})
    provenance = record(recipe, training_splits(recipe))
    for known, split in ((provenance, "val"), (None, "test"), (provenance, "test")):
        images = read(split=split)
        capsys.readouterr()
        warn_if_trained_on(known, images)
        expected = known is not None and split == "test"
        assert ("trained on 2 of the 4 validation images" in capsys.readouterr().err) == expected


def test_photos_are_still_known_once_convert_has_taken_their_metadata(capsys):
    data = photos(train=IDS[:2], val=["p2"])
    photo("set/JPEGImages/p0.jpg", comment="by Ann")
    recipe = load_recipe(changes={"data": data})
    provenance = record(recipe, training_splits(recipe))
    command(capsys, "convert", "--data", data, "--to", "coco", "--out", "out")
    assert seen_in_training(provenance, digests_of(read("out").files())) == 2
