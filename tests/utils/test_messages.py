import pickle

import pytest

from utils.messages import InputError, shell_quote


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
