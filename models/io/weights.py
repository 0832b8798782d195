"""Weight files: `best.safetensors`, the weights inside `last.pt`, and darknet's."""

import copy
import pickle
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import safetensors
import safetensors.torch
import torch
from pydantic import ValidationError
from torch import Tensor, nn

from configs import migrate
from configs.recipes import explain
from configs.schema import ModelOptions
from models.io.darknet_files import Classifier, read_darknet
from models.io.description import KEYS, Description, from_text, parse_description, to_text
from models.yolo import YOLOv1
from utils.files import PathLike, write_whole
from utils.messages import InputError, first_line
from utils.user_code import is_user_code

BACKBONES = ("network.backbone.model.", "network.context.model.")
FINER = "stride8."  # marks the tensors that a start for fine-tuning adds or replaces at stride 8


class Settings(ModelOptions):
    """What a file may say of its network: the recipe's keys, and those that training works out."""

    num_classes: int
    activation: str
    calibration: tuple[float, float] | None
    darknet_cfg: str | None


class Weights(Description):
    """A network's tensors, and their description."""

    def __init__(self, state: dict[str, Tensor], *described: Any, **by_name: Any) -> None:
        super().__init__(*described, **by_name)
        self.state = state

    @property
    def on_the_hub(self) -> str:
        """How the tensors' names start that `hub_backbone` stands for."""
        return BACKBONES[bool(self.settings["context"])]

    def description(self) -> dict[str, Any]:
        described = {key: getattr(self, key) for key in KEYS}
        return {"format": "yolov1", "version": migrate.WEIGHTS_VERSION} | described

    def save(self, path: Path) -> None:
        tensors = {key: value.cpu().contiguous() for key, value in self.state.items()}
        write_whole(path, safetensors.torch.save(tensors, to_text(self.description())))

    @property
    def has_both_strides(self) -> bool:
        return any(key.startswith(FINER) for key in self.state)

    def at_stride(self, stride: int) -> Self:
        """The same weights, with their level of stride 8 if that is asked for and they have one."""
        finer = {k.removeprefix(FINER): t for k, t in self.state.items() if k.startswith(FINER)}
        other = copy.copy(self)
        if stride == 8 and finer:
            other.state, other.settings = self.state | finer, self.settings | {"stride": 8}
        return other

    def build(self, backbone: str | nn.Module | None = None) -> YOLOv1:
        """A user's own `backbone` must be named again: a weight file never makes code run."""
        settings = dict(self.settings)
        if is_user_code(settings["backbone"]):
            if backbone is None:
                raise InputError(
                    f"these weights need their own backbone ({settings['backbone']}), which is "
                    "run only if you name it: --backbone FILE.py:NAME, or backbone= in Python"
                )
            settings["backbone"] = backbone
        elif backbone is not None:
            raise InputError(f"--backbone: these weights hold theirs, {settings['backbone']}")
        try:
            file, is_context = self._backbone_file() or False, bool(settings["context"])
            model = YOLOv1(**settings, pretrained=not is_context and file, pretrained_context=file)
            own = model.state_dict() if self.hub_backbone else {}
            fetched = {key: value for key, value in own.items() if self.on_the_hub in key}
            state = {key: value for key, value in self.state.items() if not key.startswith(FINER)}
            model.load_state_dict(fetched | state)
        except InputError:
            raise
        except (RuntimeError, ValueError) as error:
            raise InputError(
                f"the weights do not fit their network: {first_line(error)}"
            ) from error
        return model.eval()

    def _backbone_file(self) -> str | None:
        if not self.hub_backbone:
            return None
        from models.io import hub

        repository = self.hub_backbone["repository"]
        file = hub.fetch(repository)
        if hub.checksum(file) != self.hub_backbone["sha256"]:
            raise InputError(f"{file}: is not the {repository} that these weights were trained on")
        return file


def save_weights(model: YOLOv1, classes: Sequence[str] | Mapping[str, int], path: PathLike) -> None:
    """Save a model from your own loop, for `Detector`, `predict.py` and `evaluate.py`.

    `classes` are the names in the order of their ids, or a `class_dict`.
    """
    names = sorted(classes, key=classes.__getitem__) if isinstance(classes, Mapping) else classes
    path = Path(path)
    if path.suffix != ".safetensors":
        raise InputError(f"{path}: a weight file's name must end in .safetensors")
    weights = _of_a_plain_model(model.state_dict(), list(names), model.settings, path)
    path.parent.mkdir(parents=True, exist_ok=True)
    weights.save(path)


def _of_a_plain_model(
    state: dict[str, Tensor], classes: list[str], settings: dict[str, Any], path: Path
) -> Weights:
    """It was trained elsewhere, on stretched squares."""
    square = {"size": settings["image_size"], "stride": settings["stride"]}
    return described_weights(
        {"classes": classes, "settings": settings, "input": square}, state, path
    )


def load_weights(path: Path, cfg: PathLike | None = None) -> Weights:
    weights = open_weights(path, cfg)
    if isinstance(weights, Classifier):
        raise InputError(f"{path}: has no [detection] layer; it can only start a training")
    return weights


def open_weights(path: Path, cfg: PathLike | None = None) -> Weights | Classifier:
    """Darknet's files need their `cfg`, and may hold a classifier."""
    if path.suffix == ".safetensors":
        return described_weights(*_read_safetensors(path), path)
    if path.suffix == ".weights":
        found = read_darknet(path, cfg)
        return found if isinstance(found, Classifier) else _of_a_plain_model(*found, path)
    checkpoint = load_checkpoint(path)
    return described_weights(checkpoint, checkpoint.get("averaged"), path)


def stored_classes(path: Path) -> list[str]:
    return _read_safetensors(path, tensors=False)[0].get("classes", [])


def _read_safetensors(path: Path, tensors: bool = True) -> tuple[dict[str, Any], dict[str, Tensor]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            description = _migrated(from_text(file.metadata() or {}), path)
            state = {key: file.get_tensor(key).clone() for key in file.keys() * tensors}
        return description, state
    except InputError:
        raise
    except (safetensors.SafetensorError, ValueError) as error:
        raise InputError(f"{path}: is cut short or damaged ({first_line(error)})") from error


def described_weights(description: dict[str, Any], state: Any, path: Path) -> Weights:
    """Checked by the recipe's own schema, so that an edited file gets a message."""
    try:
        weights = Weights(state, **vars(parse_description(description)))
        weights.settings = Settings(**weights.settings).model_dump()
    except ValidationError as error:
        raise InputError(f"{path}: {explain(error)}") from error
    if not (isinstance(state, dict) and all(isinstance(t, Tensor) for t in state.values())):
        raise InputError(f"{path}: is damaged: it holds no weights")
    outputs = weights.settings["num_classes"]
    if not len(weights.classes) == len(set(weights.classes)) == outputs or not outputs:
        raise InputError(f"{path}: needs {outputs} different class names, one for each output")
    if weights.hub_backbone and set(weights.hub_backbone) != {"repository", "sha256"}:
        raise InputError(f"{path}: hub_backbone must have a repository and its sha256")
    for key, tensor in state.items():
        if not tensor.isfinite().all():
            raise InputError(f"{path}: {key} holds nan or inf; use an earlier checkpoint")
    return weights


def load_checkpoint(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        start = file.read(2)
    if start in (b"PK", b"") and not zipfile.is_zipfile(path):
        raise InputError(f"{path}: is cut short")
    try:
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        is_pickle = start == b"PK" or start[0] == 0x80
        fault = "is another project's: it holds pickled code, which is never run"
        raise InputError(f"{path}: {fault if is_pickle else 'is no weight file'}") from error
    except Exception as error:  # unpickling a damaged file can raise nearly anything
        raise InputError(f"{path}: is damaged, or is no weight file") from error
    return _migrated(checkpoint, path)


def _migrated(description: Any, path: Path) -> dict[str, Any]:
    if not isinstance(description, dict) or description.get("format") != "yolov1":
        raise InputError(
            f"{path}: holds another project's weights "
            "(a timm backbone's go in with --set pretrained=FILE)"
        )
    if str(description.get("version")) not in map(str, range(1, migrate.WEIGHTS_VERSION + 1)):
        raise InputError(
            f"{path}: has format version {description.get('version')}, newer than this "
            f"release's {migrate.WEIGHTS_VERSION}; upgrade yolov1"
        )
    return migrate.weights(description, path)
