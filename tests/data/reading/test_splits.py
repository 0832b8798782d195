import shutil

import pytest

from configs.recipes import load_recipe
from data.reading.splits import training_splits
from tests.helpers import DOG, command, photo, problems, read, voc_set, voc_xml, write
from utils.messages import InputError

IDS = [f"n{i:02}" for i in range(20)]


def twenty(root="set", **splits):
    lists = {name: "\n".join(ids) for name, ids in splits.items()}
    return voc_set(root, lists, **dict.fromkeys(IDS, voc_xml(DOG)))


def split(*data, **keys):
    train, val, decides, *_ = training_splits(load_recipe(changes={"data": data, **keys}))
    return train.ids.tolist(), val.ids.tolist(), decides


def test_without_splits_a_stable_tenth_is_held_out(capsys):
    train, val, _ = split(twenty())
    assert (len(val), sorted(train + val)) == (2, IDS)
    assert capsys.readouterr().err.count("held out") == 1
    assert read(split="val").ids.tolist() == val  # so evaluate.py scores the same images
    assert read(split="train").ids.tolist() == train
    assert split(twenty("elsewhere"), seed=5)[1] == val
    assert split("set", hold_out=False)[:2] == (IDS, [])


def test_training_on_trainval_holds_out_a_tenth_of_it():
    root = twenty(train=IDS[:10], val=IDS[10:], trainval=IDS)
    assert split(root) == (IDS[:10], IDS[10:], True)
    train, val, _ = split(root, train_split="trainval")
    assert (len(val), sorted(train + val)) == (2, IDS)


def test_a_test_split_never_decides():
    root = twenty(train=IDS[:10], test=IDS[10:])
    assert split(root, val_split="test") == (IDS[:10], IDS[10:], False)
    assert set(split(root)[1]) < set(IDS[:10])


def test_a_leak_is_reported_and_kept_out_of_validation():
    root = twenty(train=IDS[:11], val=IDS[10:])
    val = training_splits(load_recipe(changes={"data": root})).val
    assert val.ids.tolist() == IDS[11:] and "n10 is in val and also in train" in problems(val)


def test_copies_are_leaks_and_namesakes_are_not():
    for path in ("train/1", "train/2", "val/1", "val/2", "val/3"):
        write(f"set/{path}.xml", voc_xml(DOG))
        photo(f"set/{path}.jpg")
    shutil.copy("set/train/2.jpg", "set/val/2.jpg")
    shutil.copy("set/train/1.jpg", "set/val/3.jpg")
    assert split("set")[1] == ["1"]


def test_validation_from_another_dataset_and_a_limit():
    voc_set("other", x=voc_xml(DOG), y=voc_xml(DOG))
    assert split(twenty(), val_data="other")[:2] == (IDS, ["x", "y"])
    train, val, _ = split("set", val_data="other", limit=1)
    assert (len(train), len(val)) == (1, 1)


def test_mistakes():
    with pytest.raises(InputError, match="has no split 'trian'; it has val, train"):
        split(twenty(train=IDS[:10], val=IDS[10:]), train_split="trian")
    shutil.rmtree("set/JPEGImages")
    with pytest.raises(InputError, match="has labels but no images"):
        split("set")


@pytest.mark.parametrize("where", ["val", "test"])
def test_a_class_that_is_never_trained_on_is_named(capsys, where):
    labels = {name: voc_xml((name, DOG[1])) for name in ("raccoon", "ant", "coon")}
    voc_set(splits={"train": "raccoon\nant", where: "coon"}, **labels)
    expected = (
        f"the class 'coon' has objects in {where} and none in train, so it is never learnt; "
        "did you mean 'raccoon'?"
    )
    split("set", hold_out=False)
    assert f"warning: {expected}\n" in capsys.readouterr().err
    status, _, err = command(capsys, "check", "--data", "set")
    assert status == 0 and f"1 problem:\n  set: {expected}" in err
