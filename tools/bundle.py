"""For maintainers: make a run a bundled model. python -m tools.bundle RUN voc"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from configs.backbones import TRANSFORMERS
from configs.recipes import load_recipe
from data.grid import score_boxes
from data.loading.image_cache import ImageCache
from data.reading.splits import training_splits
from engine.evaluate.detections import best_threshold, detect_dataset, truth_of
from engine.train.parts import dataset_of
from models.backbones import Backbone
from models.io import hub
from models.io.find import BUNDLED, find_weights
from models.io.weights import BACKBONE, Weights, load_weights
from tools.cli import Parser, run, within
from utils.messages import InputError, say
from utils.metrics import IGNORED, match


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name", choices=BUNDLED)
    purpose = "for runs that fine-tune it (default: its own)"
    parser.add_argument("--lr", type=within(float, 0), help=purpose)
    args = parser.parse_args(argv)
    path = find_weights(args.run)
    weights = load_weights(path)
    if weights.settings["backbone"] in TRANSFORMERS:
        leave_backbone_on_the_hub(weights)
    else:  # float16 halves the file
        weights.state = {key: t.half() if t.ndim > 1 else t for key, t in weights.state.items()}
    if weights.settings["head"] == "fpn":
        calibrate(weights, path.with_name("config.yaml"))
    # A run that starts from it should get the length that suits its own dataset.
    own = {"epochs": "auto", "batch_size": "auto", "validate_every": 1}
    own |= {"lr": args.lr} if args.lr else {}
    weights.trained_by = (weights.trained_by or {}) | own
    weights.save(BUNDLED[args.name])
    say(f"saved {BUNDLED[args.name]}")
    return 0


def leave_backbone_on_the_hub(weights: Weights) -> None:
    name = weights.settings["backbone"]
    repository = TRANSFORMERS[name].repository
    for key, original in Backbone(name, True, 448, 64).model.state_dict().items():
        own = weights.state.pop(BACKBONE + key, None)
        if own is None or not own.allclose(original, atol=1e-6):
            raise InputError(f"the run's backbone is not {repository}, unchanged")
    weights.hub_backbone = {"repository": repository, "sha256": hub.checksum(hub.fetch(repository))}


def calibrate(weights: Weights, config: Path) -> None:
    """Platt scaling on the run's validation images, folded into the output layer.

    Training aims a confidence at the IoU, and shares it among neighbouring cells. After this, a
    score is the chance that its detection is right.
    """
    recipe = load_recipe(config)
    images, model = training_splits(recipe).val, weights.build()
    cache = ImageCache(dataset_of(images, recipe), torch.device("cpu"), "auto")
    cache.fill()
    confidences: dict[float, float] = {}  # by a box's best score

    def network(inputs: Tensor) -> Tensor:
        grid = model(inputs)
        scores = score_boxes(grid, model.num_boxes)[1].flatten(0, 1)
        confidences.update(zip(scores.amax(1).tolist(), scores.sum(1).tolist(), strict=True))
        return grid

    _, found = detect_dataset(network, cache, 8)
    outcome, _ = match(found, truth_of(images))
    scores, is_right = found.scores[outcome != IGNORED], outcome[outcome != IGNORED]
    confidence = np.array([confidences[score] for score in scores.tolist()])
    scale, shift = fit_platt(confidence, scores / confidence, is_right)

    rows = slice(4, 5 * model.num_boxes, 5)
    weights.state["network.output.weight"][rows] *= scale
    bias = weights.state["network.output.bias"]
    bias[rows] = scale * bias[rows] + shift
    weights.conf = best_threshold(detect_dataset(weights.build(), cache, 8)[1], images)
    say(f"confidence logits are now {scale:.3f} × theirs {shift:+.3f}, and conf is {weights.conf}")


def fit_platt(confidence: np.ndarray, classes: np.ndarray, right: np.ndarray) -> list[float]:
    """The a and b that make sigmoid(a · logit(confidence) + b) × classes likeliest for `right`."""
    logits = torch.tensor(confidence).double().logit(1e-9)
    probabilities, targets = torch.tensor(classes).clamp(max=1), torch.tensor(right).double()
    line = torch.tensor([1.0, 0.0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([line], max_iter=100, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        scores = (line[0] * logits + line[1]).sigmoid() * probabilities
        error = F.binary_cross_entropy(scores, targets)
        error.backward()
        return error

    optimizer.step(loss)
    return line.tolist()


if __name__ == "__main__":
    run(main)
