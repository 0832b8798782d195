"""How many of the report's likely label mistakes are real, once 5% of the labels are spoilt.

Half of those are deleted, and half get another class. Mistakes that the labels already had count
against the list.
"""

import numpy as np

from engine.evaluate.detections import truth_of
from engine.evaluate.scoring import Evaluation, evaluate
from tools.cli import Parser, run
from utils.error_analysis import likely_mistakes
from utils.metrics import Truth, best_overlap

SEEDS = 100


def trial(scores: Evaluation, seed: int) -> tuple[int, int, int]:
    """The numbers of mistakes that are planted, listed, and both."""
    random, truth = np.random.default_rng(seed), truth_of(scores.scored.images)
    chance = np.where(truth.difficult, 1, random.random(len(truth.labels)))
    deleted, changed = chance < 0.025, (chance >= 0.025) & (chance < 0.05)
    classes = len(scores.scored.images.classes)
    others = (truth.labels - 1 + random.integers(1, classes, len(chance))) % classes + 1
    spoilt = truth._replace(labels=np.where(changed, others, truth.labels))
    kept = {name: getattr(spoilt, name)[~deleted] for name in Truth._fields if name != "known"}
    spoilt = spoilt._replace(**kept)

    listed = likely_mistakes(scores.predicted, scores.detections, spoilt, scores.conf)
    unlabelled = scores.predicted.take([row for row, labelled in listed if labelled is None])
    gone = truth.boxes[deleted], truth.images[deleted]
    real = (best_overlap(unlabelled.boxes, unlabelled.images, *gone)[1] >= 0.5).sum()
    real += changed[~deleted][[labelled for _, labelled in listed if labelled is not None]].sum()
    return (deleted | changed).sum(), len(listed), real


def main() -> int:
    parser = Parser(description=__doc__)
    for flag in ("--data", "--split", "--weights", "--detections"):
        parser.add_argument(flag, required=flag == "--data", help="as for evaluate.py")
    scores = evaluate(**vars(parser.parse_args()))
    planted, listed, real = np.mean([trial(scores, seed) for seed in range(SEEDS)], axis=0)
    print(f"of {listed:.1f} listed, {real / listed:.0%} are real", end="; ")
    print(f"of {planted:.1f} planted, {real / planted:.0%} are listed")
    return 0


if __name__ == "__main__":
    run(main)
