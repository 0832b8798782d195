"""How keys bear on each other: those that can't be honoured together, and those with no effect."""

from collections.abc import Collection, Iterator

from configs.backbones import TRANSFORMERS
from configs.schema import FULLY_CONNECTED, Recipe
from utils.messages import InputError, say
from utils.user_code import is_user_code

COLOURS = ("hue", "saturation", "exposure", "brightness", "contrast")
STRIDES = {"fpn": (8, 16, 32, 64), "attention": (16, 32, 64)}  # other heads take any from 16
PLAIN_HEAD = "head=convolutional stride=64"


def check_keys(recipe: Recipe, given: Collection[str] = ()) -> None:
    """Refuse the first conflict, or warn of each of the user's `given` keys that does nothing."""
    if conflict := next(_conflicts(recipe, given), None):
        raise InputError(conflict)
    for key, reason in unused_keys(recipe).items():
        # A key that is off asks for nothing.
        if key in given and (value := getattr(recipe, key)):
            say(f"warning: {key}={value} has no effect, since {reason}")


def shape_conflict(backbone: str, head: str, image_size: int, stride: int) -> str | None:
    if backbone == "darknet":  # its cfg decides
        return None
    if backbone in FULLY_CONNECTED:
        if stride != 64:
            return (
                f"the layers of backbone={backbone} have stride 64, not {stride}; start from "
                "--config paper, and for a finer grid raise image_size"
            )
    elif stride not in STRIDES.get(head, range(16, image_size + 1)):
        allowed = ", ".join(map(str, STRIDES.get(head, ["16 up to image_size"])))
        return f"head={head} needs a stride of {allowed}, not {stride}; set stride=64"
    return _off_multiple("image_size", image_size, stride, "the stride")


def unused_keys(recipe: Recipe) -> dict[str, str]:
    """The keys that this recipe makes no use of, each with the reason."""
    backbone = recipe.backbone
    is_whole, is_transformer = backbone in FULLY_CONNECTED, backbone in TRANSFORMERS
    starts_elsewhere = bool(recipe.weights) or is_whole or is_user_code(backbone)
    thaw = "cache_features=false freeze_backbone=false trains it"
    recolour = "cache_features=false freeze_backbone=true runs the backbone in each step"
    rules = [
        (("head", "head_width"), is_whole, f"backbone={backbone} is a whole network"),
        (
            ("width", "batch_norm"),
            backbone not in ("paper", "fast"),
            "backbone is not paper or fast",
        ),
        (("context",), not recipe.uses_context, "head is not fpn"),
        (("context_stride",), not recipe.uses_context, "there is no context"),
        (("blocks",), not (is_transformer or recipe.uses_context), "there is no DINOv2"),
        (("cell_patches",), not is_transformer, "backbone is not DINOv2"),
        (("pretrained",), starts_elsewhere, "no backbone starts from its own weights"),
        (("linear_probe",), not recipe.weights or recipe.head != "fpn", "no FPN is fine-tuned"),
        (("cfg",), not str(recipe.weights).endswith(".weights"), "--weights is no darknet file"),
        (("lambda_coord", "lambda_noobj"), recipe.loss != "paper", "loss is not paper"),
        (("backbone_lr", "freeze"), recipe.is_frozen, f"the backbone is frozen; {thaw}"),
        (("muon_lr",), recipe.optimizer != "muon", "optimizer is not muon"),
        (COLOURS, recipe.cache_features, f"cached features have no colours; {recolour}"),
        (("mosaic_off_epochs",), not recipe.mosaic, "mosaic is 0"),
        (("stitcher_threshold",), recipe.stitcher == "none", "stitcher is none"),
    ]
    unused = {key: reason for keys, holds, reason in rules if holds for key in keys}
    if recipe.box_transform and recipe.cache not in ("auto", "none"):
        unused["cache"] = "a box_transform needs each image decoded anew"
    return unused


def _conflicts(recipe: Recipe, given: Collection[str]) -> Iterator[str]:
    yield from _of_the_network(recipe)
    yield from _of_the_input(recipe)
    is_whole = recipe.backbone in FULLY_CONNECTED
    if recipe.cache_features:
        if is_whole or recipe.head == "fpn":
            yield f"cache_features keeps one map of a pretrained backbone; set {PLAIN_HEAD}"
        if "freeze_backbone" in given and not recipe.freeze_backbone:
            yield "freeze_backbone=false trains the backbone; set cache_features=false too"
        if recipe.box_transform:
            yield "box_transform needs pixels; set cache_features=false freeze_backbone=true"
    is_unasked = "loss" in given and "assignment" not in given
    if is_unasked and recipe.loss == "paper" and recipe.assignment not in ("auto", "centre"):
        yield (
            f"loss=paper would keep assignment={recipe.assignment}; "
            "for the paper's targets, set assignment=centre too"
        )
    if recipe.copy_paste and recipe.box_transform:
        yield "copy_paste and box_transform can't be used together"
    if recipe.stitcher != "none" and recipe.resize == "shortest":
        yield "stitcher and resize=shortest both choose a batch's scale; use one"
    if recipe.teacher:
        if recipe.head != "fpn" or is_whole or recipe.freeze_backbone:
            yield "teacher needs head=fpn, on a backbone that is not frozen"
        # Its cached features can't follow what these do to the pixels.
        others = {key: getattr(recipe, key) for key in ("copy_paste", "quad", "box_transform")}
        others |= {"stitcher": recipe.stitcher != "none", "resize=shortest": recipe.short_sides}
        for key in (key for key, is_on in others.items() if is_on):
            yield f"teacher and {key} can't be used together"
        if recipe.context or recipe.crop:
            yield "teacher needs context=null and crop=null"


def _of_the_network(recipe: Recipe) -> Iterator[str]:
    backbone, head = recipe.backbone, recipe.head
    for key in ("teacher", "context"):
        if (name := getattr(recipe, key)) not in (None, *TRANSFORMERS):
            yield f"{key} must be {' or '.join(TRANSFORMERS)}; not {name!r}"
    if head == "fpn" and backbone in TRANSFORMERS:
        yield (
            f"backbone={backbone} gives one feature map, and head=fpn needs a pyramid; "
            "start from --config voc"
        )
    if head == "fpn" and is_user_code(backbone):
        yield f"your own backbone gives one feature map, and head=fpn needs more; set {PLAIN_HEAD}"
    if conflict := shape_conflict(backbone, head, recipe.image_size, recipe.stride):
        yield conflict
    if transformer := TRANSFORMERS.get(recipe.context or "" if recipe.uses_context else backbone):
        if max(recipe.blocks, default=0) > transformer.blocks:
            yield f"blocks must be {transformer.blocks} at most, not {max(recipe.blocks)}"
        if recipe.blocks != sorted(set(recipe.blocks)):
            yield f"blocks must be in rising order, not {recipe.blocks}"
    if recipe.cell_patches not in (None, 1, 2, 4):
        yield f"cell_patches must be 1, 2 or 4, not {recipe.cell_patches}"


def _of_the_input(recipe: Recipe) -> Iterator[str]:
    if (recipe.resize == "shortest") != bool(recipe.short_sides):
        yield "resize=shortest and short_sides, such as 320,384, go together"
    if max(recipe.short_sides, default=0) > recipe.image_size:
        yield f"short_sides can't exceed image_size, {recipe.image_size}"
    if recipe.resize == "stretch" and not recipe.enlarge:
        yield "enlarge=false needs resize=letterbox or resize=rectangle"
    if recipe.crop and (recipe.resize == "shortest" or recipe.cache_features):
        yield "resize=shortest and cache_features need crop=null"
    for key in [*recipe.varying, *["crop"] * bool(recipe.crop)]:
        if recipe.backbone in FULLY_CONNECTED:
            yield (
                f"{key} varies the input's size, but the fully connected layers of "
                f"backbone={recipe.backbone} fit one size only; start from --config paper"
            )
        if recipe.cell_patches and recipe.backbone in TRANSFORMERS:
            yield f"{key} varies the input's size; set cell_patches=null"
    multiple = recipe.input["multiple"] or 1
    for key in ("image_size", "crop"):
        size, step = getattr(recipe, key), multiple if key == "image_size" else recipe.stride
        if size and (conflict := _off_multiple(key, size, step, "this network's step")):
            yield conflict


def _off_multiple(key: str, size: int, multiple: int, what: str) -> str | None:
    near = max(1, round(size / multiple)) * multiple
    return f"{key} must be a multiple of {what}, {multiple}; try {near}" if size != near else None
