"""Pretrain voc-tiny further, on VOC2007 and on other photos, with DINOv2 as its teacher.

    python -m benchmarks.pretrain VOC2007 EVERYDAY SETS --out DIR [--steps N]

EVERYDAY holds photos with the labels of `benchmarks.pretrain.model_labels`, and SETS a folder for
each further labelled set. A run that was cut short goes on from DIR. It writes
DIR/start.safetensors, which `benchmarks.bundle` takes.
"""

import argparse
import copy
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from benchmarks.pretrain.photos import CPU, PRECISION, Photo, View, collate, prepare, view
from benchmarks.pretrain.student import WEIGHTS, Student
from configs.recipes import load_recipe
from data.annotations import Annotations
from data.classes import labels_in
from data.reading.copies import digests_of, listed
from data.reading.labels import read_split
from data.reading.splits import training_splits
from engine.device import autocast, avoid_slow_kernels
from engine.evaluate import calibration
from engine.evaluate.detections import best_threshold, detect_photos
from engine.evaluate.provenance import describe
from engine.predict.detector import Detector
from engine.train.optim import FREEZE, orthogonalised
from models.io.find import find_weights
from models.io.weights import FINER, Weights, load_weights
from models.yolo import YOLOv1
from utils.detections import Detections


class Phase(NamedTuple):
    side: int  # of the views
    mosaic: float
    views: list[int]  # in a step: of VOC, of the everyday photos, and of each of some other sets


MAIN, LAST = Phase(320, 0.4, [9, 9, 3, 3]), Phase(416, 0, [8, 4, 2])
LAST_SHARE = 0.25  # of the steps, which are more like the whole photos of predicting
LR = {"backbone": 0.0008, "head": 0.002}  # Muon's: a step's size as a share of the weights'
ADAMW_LR = 0.0007
KEPT = 0.35  # the starting weights' share in the result, which beats both (WiSE-FT)
VOC_NAMES = {  # COCO's names that are not VOC's
    "airplane": "aeroplane",
    "couch": "sofa",
    "motorcycle": "motorbike",
    "potted plant": "pottedplant",
    "tv": "tvmonitor",
}
IGNORED = "truck", "dining table"  # VOC calls some trucks cars, and few of COCO's tables so


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("voc")
    parser.add_argument("everyday", type=Path)
    parser.add_argument("sets", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--weights", default="voc-tiny")
    parser.add_argument("--steps", type=int, default=2400)
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    recipe = load_recipe(changes={"data": args.voc, "train_split": "trainval"})
    voc = training_splits(recipe)
    everyday = read_split([args.everyday], "all", recipe)
    everyday.difficult[np.isin(everyday.labels, labels_in(everyday.classes, IGNORED))] = True
    sets = {"voc": voc.train, "everyday": everyday}
    sets |= {each.name: read_split([each], "all", recipe) for each in sorted(args.sets.iterdir())}
    photos = list(prepare(sets, args.out).values())

    torch.manual_seed(0)
    weights = load_weights(find_weights(args.weights))
    seen = digests_of([file for images in sets.values() for file in images.files()])
    seen = sorted({*seen, *listed(weights.provenance, "train")})
    held_out = voc.val.take(~np.isin(digests_of(voc.val.files()), seen))
    weights.provenance = describe(held_out, "val", digests_of(held_out.files()))
    weights.provenance["train"] = "".join(seen)
    weights.settings["calibration"] = None
    fine, coarse = weights.at_stride(8).build(), weights.build()
    classes = [len(images.classes) for images in sets.values()]
    as_voc = labels_in(voc.train.classes, [VOC_NAMES.get(name, name) for name in everyday.classes])
    student = Student(fine, coarse.network.output, classes, torch.tensor([0, *as_voc]))
    student.eval().to(memory_format=torch.channels_last)  # batch norm's statistics are frozen
    freeze_early_and_depthwise(fine)
    of_stride_16 = set(coarse.state_dict())
    before = copy.deepcopy(start_of(student, of_stride_16))
    average = AveragedModel(student, multi_avg_fn=get_ema_multi_avg_fn(0.99), use_buffers=True)
    avoid_slow_kernels(student, CPU, PRECISION)
    optimizer = Optimizer(student)
    parts: list[Any] = [student, average, optimizer]
    file, first = args.out / "last.pt", 0
    if file.exists():
        first, states = torch.load(file)
        for part, state in zip(parts, states, strict=True):
            part.load_state_dict(state)

    losses, started = [], time.time()
    for step in range(first, args.steps):
        phase, rate = schedule(step, args.steps)
        losses.append(learn(student, draw(photos, phase, step)))
        optimizer.update(rate)
        average.update_parameters(student)
        if (step + 1) % 100 == 0:
            means = torch.stack(losses[-100:]).mean(0).numpy().round(3)
            print(f"step {step + 1}, {time.time() - started:.0f} s: {means}", flush=True)
            torch.save((step + 1, [part.state_dict() for part in parts]), args.out / "next.pt")
            (args.out / "next.pt").replace(file)
    weights.state = start_of(average.module, of_stride_16)
    for key, value in weights.state.items():
        if value.is_floating_point():
            value.lerp_(before[key], KEPT)
    save_calibrated(weights, held_out, args.out / "start.safetensors")


def schedule(step: int, steps: int) -> tuple[Phase, float]:
    """The step's phase, and its share of the full learning rate."""
    left = 1 - step / steps
    return LAST if left < LAST_SHARE else MAIN, min(1, 20 * (step + 1) / steps, left / 0.7)


def save_calibrated(weights: Weights, held_out: Annotations, file: Path) -> None:
    """With the scores calibrated on `held_out`, and then the threshold that suits it."""

    def detections() -> Detections:
        weights.save(file)
        return detect_photos(Detector.load(file), held_out, workers=1)[1]

    weights.settings["calibration"] = calibration.fit(detections(), held_out)
    weights.conf = best_threshold(detections(), held_out)
    weights.save(file)


def draw(sets: list[list[Photo]], phase: Phase, seed: int) -> dict[int, View]:
    """A batch: the views of some sets, by the set's number. The first two sets are in each."""
    random, chances = np.random.default_rng(seed), np.sqrt([len(photos) for photos in sets[2:]])
    others = random.choice(len(chances), len(phase.views) - 2, False, chances / chances.sum())
    return {
        k: collate([view(sets[k], phase.side, phase.mosaic, random) for _ in range(n)])
        for k, n in zip([0, 1, *(2 + others).tolist()], phase.views, strict=True)
    }


def learn(student: Student, batch: dict[int, View]) -> torch.Tensor:
    """Takes a batch's gradient. Returns VOC's and the others' losses by level, and the terms."""
    images, teacher = (torch.cat([views[i] for views in batch.values()]) for i in (0, 1))
    with autocast(CPU, PRECISION):
        maps, terms = student(images, teacher.contiguous(memory_format=torch.channels_last))
    losses = [level(own, batch) for level, own in zip(student.levels, maps, strict=True)]
    detection = torch.stack(losses) / len(images)
    (detection.sum() / 2 + terms @ torch.tensor([*WEIGHTS.values()]).float()).backward()
    return torch.cat([detection[:, 0], detection[:, 1:].sum(1), terms]).detach()


def freeze_early_and_depthwise(model: YOLOv1) -> None:
    patterns = *FREEZE[model.settings["backbone"]], "*.dw_*.bn"
    for name, layer in model.network.backbone.model.named_modules():
        if any(Path(name).match(pattern) for pattern in patterns if name):
            layer.requires_grad_(False)


class Optimizer(torch.optim.AdamW):
    """Muon turns each hidden matrix by a set angle, and keeps its norm. AdamW trains the rest."""

    def __init__(self, student: Student) -> None:
        groups: list[dict[str, Any]] = [
            {"params": [p for p in getattr(student, part).parameters() if p.ndim > 1], "turn": lr}
            for part, lr in LR.items()
        ]
        taken = {weight for group in groups for weight in group["params"]}
        rest = {"params": [weight for weight in student.parameters() if weight not in taken]}
        super().__init__([*groups, rest], betas=(0.9, 0.99), weight_decay=0.01, fused=True)

    @torch.no_grad()
    def update(self, rate: float) -> None:
        torch.nn.utils.clip_grad_norm_([p for g in self.param_groups for p in g["params"]], 100)
        for group in self.param_groups:
            group["lr"] = rate * ADAMW_LR
            for weight in group["params"] if "turn" in group else []:
                if weight.grad is not None:
                    state, norm = self.state[weight], weight.norm()
                    if not state:
                        state.update(step=torch.zeros(()), momentum=torch.zeros_like(weight))
                    ahead = weight.grad.lerp(state["momentum"].lerp_(weight.grad, 0.05), 0.95)
                    step = orthogonalised(ahead.flatten(1).to(PRECISION)).float().view_as(weight)
                    weight -= step * (rate * group["turn"] * norm / step.norm())
                    weight *= norm / weight.norm()
                    weight.grad = None
        self.step()
        self.zero_grad()


def start_of(student: Any, of_stride_16: set[str]) -> dict[str, torch.Tensor]:
    """The tensors of VOC's network of stride 16, and those that stride 8 adds or replaces."""
    state = student.backbone.state_dict(prefix="network.backbone.")
    state |= student.head.state_dict(prefix="network.head.")
    state = {key if key in of_stride_16 else FINER + key: value for key, value in state.items()}
    for prefix, level in zip(("", FINER), student.levels, strict=True):
        state |= {f"{prefix}network.output.{key}": value for key, value in level.of_voc().items()}
    return state


if __name__ == "__main__":
    main()
