import pickle

import pytest

from utils.messages import InputError, shell_quote, suggestion


def test_an_error_keeps_its_file_and_reason_apart_even_from_a_worker():
    error = pickle.loads(pickle.dumps(InputError("is empty", "a: b.jpg")))
    assert (str(error), error.file, error.reason) == ("a: b.jpg: is empty", "a: b.jpg", "is empty")


@pytest.mark.parametrize(
    ("platform", "word", "expected"),
    [
        ("linux", "runs/train-1", "runs/train-1"),
        ("linux", "my runs", "'my runs'"),
        ("win32", r"C:\runs\train-1", r"C:\runs\train-1"),
        ("win32", r"my runs\a", r'"my runs\a"'),
        ("win32", "R&D", '"R&D"'),
    ],
)
def test_a_word_is_quoted_for_its_systems_shell(platform, word, expected, monkeypatch):
    monkeypatch.setattr("sys.platform", platform)
    assert shell_quote(word) == expected


@pytest.mark.parametrize(
    ("name", "meant"),
    [("Persons", "person"), ("airplane", "aeroplane"), ("dgo", "dog"), ("people", ""), ("cup", "")],
)
def test_only_a_near_name_is_suggested_and_else_all_are_listed(name, meant):
    listed = "the choices are aeroplane, cow, dog, person"
    expected = f"did you mean {meant!r}?" if meant else listed
    assert suggestion(name, ["aeroplane", "cow", "dog", "person"]) == expected
