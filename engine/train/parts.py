"""The parts of a run, each built from its recipe: the model, the criterion and the caches."""

import copy
import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from configs.backbones import TRANSFORMERS
from configs.schema import ModelOptions, Recipe
from data.annotations import Annotations
from data.augment.box_transform import BoxTransform
from data.classes import labels_in
from data.dataset import My_Dataset
from data.loading.feature_cache import ContextCache, FeatureCache
from data.loading.image_cache import ImageCache, choose_place
from data.loading.tiled import TiledDataset
from data.reading.locate import download, find_dataset
from data.resize import Resize
from engine.recipe.resolve import Start, with_code_found
from engine.train.criterion import Criterion
from engine.train.step import TrainStep
from engine.train.stitcher import Stitcher
from models.backbones import Backbone
from models.distillation import Distillation
from models.io.darknet_files import Classifier
from models.io.transfer import copy_into
from models.io.weights import Weights
from models.loss import GridLoss
from models.yolo import YOLOv1
from utils import user_code
from utils.messages import InputError, count, say

IMAGES_FOR_MEAN = 256  # of a teacher's features


def with_data_found(recipe: Recipe) -> Recipe:
    """Paths are made absolute, so that the run resumes from any folder."""
    if not recipe.data:
        raise InputError("give the dataset with --data, or go on with a run with --resume")
    for name in [*recipe.data, *recipe.val_data] if recipe.download else []:
        download(name)
    found: dict[str, Any] = {
        key: [os.path.abspath(find_dataset(name)) for name in getattr(recipe, key)]
        for key in ("data", "val_data")
    }
    if recipe.classes:
        found["classes"] = os.path.abspath(recipe.classes)
    return with_code_found(recipe).model_copy(update=found)


def with_room_for_features(recipe: Recipe, images: int, device: torch.device) -> Recipe:
    """Where a transformer's features fit no cache, the frozen backbone runs in each step."""
    transformer = TRANSFORMERS.get(recipe.backbone)
    if not (transformer and recipe.cache_features and recipe.cache == "auto"):
        return recipe
    patches = (
        recipe.grid[0] * recipe.cell_patches if recipe.cell_patches else recipe.image_size // 16
    )
    size = 2 * images * transformer.channels * max(1, len(recipe.blocks)) * patches**2  # float16
    if choose_place("auto", size, device) != "none":
        return recipe
    say(f"{size / 1e9:.0f} GB of features fit no cache, so they are computed in each step")
    return recipe.model_copy(update={"cache_features": False, "freeze_backbone": True})


def new_model(
    recipe: Recipe, classes: Sequence[str], start: Start, activation: str, backbone: Any = None
) -> YOLOv1:
    """`backbone` is the user's own, if it was given in Python."""
    torch.manual_seed(recipe.seed)
    own = backbone or (recipe.backbone if user_code.is_user_code(recipe.backbone) else None)
    arguments = recipe.model_dump(include=set(ModelOptions.model_fields))
    arguments["backbone"] = own or recipe.backbone
    has_context = isinstance(start, Weights) and start.settings["context"] == recipe.context
    model = YOLOv1(
        len(classes),
        **arguments,
        pretrained=False if start else recipe.pretrained,
        pretrained_context=bool(recipe.pretrained) and not has_context,
        darknet_cfg=start.settings.get("darknet_cfg") if isinstance(start, Weights) else None,
        activation=activation,
    )
    if isinstance(start, Classifier):
        say(f"took the classifier's first {count(start.copy_into(model), 'convolution')}")
    elif start:
        old_labels = labels_in(start.classes, classes)
        skipped = copy_into(model, start.build(own), old_labels)
        # A context that these weights lack comes with weights of its own.
        skipped = [key for key in skipped if ".context." not in key]
        if 0 < old_labels.count(0) < len(classes):
            say(f"{count(old_labels.count(0), 'class')} not in those weights will start untrained")
        if recipe.stride == 8 != start.settings["stride"]:
            say("those weights have no level of stride 8, so it starts untrained")
            skipped = []
        if start.settings["activation"] != activation:
            say(f"loss={recipe.loss} reads the outputs otherwise, so the last layer starts afresh")
            skipped = [key for key in skipped if not key.startswith("network.output.")]
        if skipped:
            say(f"warning: {count(len(skipped), 'tensor')} did not fit, such as {skipped[0]}")
    return model


def dataset_of(images: Annotations, recipe: Recipe) -> My_Dataset:
    dataset = My_Dataset.resized(images, Resize(**recipe.input), recipe.num_boxes)
    return TiledDataset(dataset, recipe.tile, recipe.min_visible) if recipe.tile else dataset


def new_criterion(loss: GridLoss, recipe: Recipe, model: YOLOv1) -> Criterion:
    if recipe.stitcher != "none":
        loss = Stitcher(loss, recipe.stride, recipe.stitcher_threshold)
    if recipe.teacher:
        channels = model.network.backbone.channels
        loss = Distillation(loss, channels, TRANSFORMERS[recipe.teacher].channels)
    return Criterion(loss, recipe.assignment)


def new_caches(
    dataset: My_Dataset, step: TrainStep, transform: BoxTransform | None = None
) -> tuple[ImageCache, FeatureCache | None]:
    """Not yet filled: what the network gets, and its context's features, if they can be kept."""
    recipe, network = step.recipe, step.model.network
    arguments = dataset, step.device, recipe.cache, recipe.workers
    if recipe.cache_features:
        return FeatureCache(*arguments, network.backbone, step.precision), None
    is_cached = recipe.has_context and not recipe.needing_pixels
    context = ContextCache(*arguments, network.context, step.precision) if is_cached else None
    return ImageCache(*arguments, transform), context


def fill(caches: Sequence[ImageCache]) -> None:
    for cache in caches:
        cache.reserve()
    for problem in dict.fromkeys(problem for cache in caches for problem in cache.fill()):
        say(f"warning: {problem}; skipped")


def teacher_cache(dataset: My_Dataset, step: TrainStep) -> FeatureCache:
    """The teacher's features of each image, on 14×14 patches."""
    recipe, seeing = step.recipe, copy.copy(dataset)
    assert recipe.teacher
    patch = TRANSFORMERS[recipe.teacher].patch
    seeing.resize = Resize(14 * patch, 2 * patch, recipe.resize)
    teacher = Backbone(recipe.teacher, True, 448, 64, cell_patches=2).to(step.device).eval()
    cache = FeatureCache(seeing, step.device, recipe.cache, recipe.workers, teacher, step.precision)
    cache.fill()
    assert cache.images is not None
    # Otherwise most of the cosine would be for what all features have in common.
    some = np.flatnonzero(cache.readable)[:IMAGES_FOR_MEAN]
    cache.images -= cache.images[some].float().mean((0, 1, 2))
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
