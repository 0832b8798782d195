"""The parts of a run, each built from its recipe: the loss, the model, the datasets and caches."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch

from configs.backbones import TRANSFORMERS
from configs.schema import ModelOptions, Recipe, choose
from data.annotations import Annotations
from data.augment.box_transform import BoxTransform
from data.classes import labels_in
from data.dataset import My_Dataset
from data.loading.feature_cache import FeatureCache
from data.loading.image_cache import ImageCache
from data.loading.loader import Batch
from data.loading.tiled import TiledDataset
from data.resize import Resize
from engine.train.compiler import Compiler
from engine.train.distributed import Distributed
from engine.train.recipe import Start
from engine.train.recovery import Diverged, Recovery
from engine.train.trainer import TrainStep
from models.backbones import Backbone
from models.io.darknet_files import Classifier
from models.io.transfer import copy_into
from models.io.weights import Weights
from models.loss import GridLoss
from models.losses import LOSSES
from models.yolo import YOLOv1
from utils import user_code
from utils.messages import InputError, count, say


def new_loss(recipe: Recipe, given: Any = None) -> GridLoss:
    """A loss of the table, or the user's own: a class, or an object of one."""
    if not user_code.is_user_code(recipe.loss):
        return choose("loss", recipe.loss, LOSSES)(recipe.num_boxes)
    own = given or user_code.load("loss", recipe.loss)
    loss = own(recipe.num_boxes) if isinstance(own, type) and issubclass(own, GridLoss) else own
    if not isinstance(loss, GridLoss):
        raise InputError(
            "loss: must be a subclass of YoloLoss or GridLoss, with `names` and `cells`"
        )
    for method in ("forward", "terms"):
        if getattr(type(loss), method) is not getattr(GridLoss, method):
            raise InputError(
                f"loss: training weighs each cell, so override `cells`, not `{method}`"
            )
    if loss.num_boxes != recipe.num_boxes:
        raise InputError(
            f"loss: is made for {loss.num_boxes} boxes, not num_boxes={recipe.num_boxes}"
        )
    if any(p.requires_grad for p in {*loss.parameters()} - {*loss.adapters.parameters()}):
        say("warning: loss: its own parameters are not trained, but for those in `adapters`")
    if loss.adapters and (recipe.teacher or recipe.stitcher != "none"):  # those wrap the loss
        say("warning: loss: its `adapters` are not trained beside teacher or stitcher")
    return loss


def new_model(
    recipe: Recipe, classes: Sequence[str], start: Start, activation: str, backbone: Any = None
) -> YOLOv1:
    """`backbone` is the user's own, if it was given in Python."""
    torch.manual_seed(recipe.seed)
    own = backbone or (recipe.backbone if user_code.is_user_code(recipe.backbone) else None)
    arguments = recipe.model_dump(include=set(ModelOptions.model_fields))
    arguments["backbone"] = own or recipe.backbone
    model = YOLOv1(
        len(classes),
        **arguments,
        pretrained=False if start else recipe.pretrained,
        darknet_cfg=start.settings.get("darknet_cfg") if isinstance(start, Weights) else None,
        activation=activation,
    )
    if isinstance(start, Classifier):
        say(f"took the classifier's first {count(start.copy_into(model), 'convolution')}")
    elif start:
        old_labels = labels_in(start.classes, classes)
        skipped = copy_into(model, start.build(own), old_labels)
        if 0 in old_labels:
            say(f"{count(old_labels.count(0), 'class')} not in those weights will start untrained")
        if start.settings["activation"] != activation:
            say(f"loss={recipe.loss} reads the outputs otherwise, so the last layer starts afresh")
            skipped = [key for key in skipped if not key.startswith("network.output.")]
        if skipped:
            say(f"warning: {count(len(skipped), 'tensor')} did not fit, such as {skipped[0]}")
    return model


def dataset_of(images: Annotations, recipe: Recipe) -> My_Dataset:
    dataset = My_Dataset.resized(images, Resize(*recipe.input), recipe.num_boxes)
    return TiledDataset(dataset, recipe.tile, recipe.min_visible) if recipe.tile else dataset


def filled_cache(
    dataset: My_Dataset, step: TrainStep, transform: BoxTransform | None = None, first: bool = False
) -> ImageCache:
    """Before the `first` cache is given room on a GPU, the network takes what it needs there."""
    recipe = step.recipe
    arguments = dataset, step.device, recipe.cache, recipe.workers
    if recipe.cache_features:
        cache: ImageCache = FeatureCache(*arguments, step.model.network.backbone, step.precision)
    else:
        cache = ImageCache(*arguments, transform)
    if first and step.device.type == "cuda":
        _rehearse(step, _largest_batch(cache, step))
    for problem in dict.fromkeys(cache.fill()):
        say(f"warning: {problem}; skipped")
    return cache


def teacher_cache(dataset: My_Dataset, step: TrainStep) -> FeatureCache:
    """The teacher's features of each image, on 14×14 patches."""
    recipe, seeing = step.recipe, copy.copy(dataset)
    assert recipe.teacher
    patch = TRANSFORMERS[recipe.teacher].patch
    seeing.resize = dataset.resize._replace(size=14 * patch, stride=2 * patch, enlarge=True)
    teacher = Backbone(recipe.teacher, True, 448, 64, cell_patches=2).to(step.device).eval()
    cache = FeatureCache(seeing, step.device, recipe.cache, recipe.workers, teacher, step.precision)
    cache.fill()
    return cache


def refuse_dropping_every_box(dataset: My_Dataset, recipe: Recipe) -> None:
    images, resize = dataset.annotations, dataset.resize
    boxes = (
        resize.size * resize.to_input(images.boxes, images.sizes[images.owners])[~images.difficult]
    )
    short, long = np.sort(boxes[:, 2:] - boxes[:, :2], axis=1).T
    large = short >= recipe.min_size
    # Any change of aspect takes a box that is just at the limit over it.
    squat = long * (1.001 if recipe.aspect else 0.999) <= short * recipe.max_aspect
    if len(boxes) and not (large & squat).any():
        key = "max_aspect" if large.any() else "min_size"
        raise InputError(
            f"{key}={getattr(recipe, key):g} drops every box: at the input's size, the largest "
            f"short side is {short.max():.0f} pixels and the least aspect {min(long / short):.2f}"
        )


def _rehearse(step: TrainStep, batch: Batch) -> None:
    """A step on a copy. torch keeps the memory that it took, so the driver counts that as used."""
    model, loss = copy.deepcopy((step.model, step.loss))
    trial = TrainStep(model, loss, step.recipe, step.device, Distributed(), Compiler())
    # Several processes must all accumulate alike, so there it is not tried again in parts.
    attempt = Recovery(trial).attempt if step.distributed.size == 1 else trial
    with suppress(Diverged):  # blank images prove nothing
        attempt(batch, lr=0, step=1)
    while step.accumulate < trial.accumulate:  # as the trial ran out of memory
        step.double_accumulation()


def _largest_batch(cache: ImageCache, step: TrainStep) -> Batch:
    """Blank, and of the shape that needs the most memory."""
    recipe, (_, side, _, channels) = step.recipe, cache.shape
    cells = round(recipe.grid[0] * (1 + recipe.multi_scale))
    side = side // recipe.grid[0] * cells
    n = -(-int(recipe.batch_size) // step.distributed.size)
    zeros = partial(torch.zeros, device=step.device)
    depth = 5 * recipe.num_boxes + len(cache.dataset.class_dict)
    images = zeros(n, side, side, channels).permute(0, 3, 1, 2)
    return Batch(images, zeros(n, cells, cells, depth), zeros(n, 1, 4), zeros(n, 1).long())
