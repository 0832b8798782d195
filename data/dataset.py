"""`My_Dataset`: labelled images as network inputs and grid targets."""

import os
from collections.abc import Callable, Sequence
from typing import Any, Self, overload

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.utils.data import Dataset

from configs.keys import LABEL_KEYS, only_used
from configs.recipes import load_recipe
from data import grid as grids
from data.annotations import Annotations
from data.formats.voc import parse_xml_to_dict, to_dict
from data.reading.labels import read_split
from data.resize import Resize
from utils.detections import Detections
from utils.files import PathLike
from utils.images import read_image

Transform = Callable[[np.ndarray], Any]
Item = tuple[Tensor, np.ndarray, dict[str, Tensor], Tensor]


class My_Dataset(Dataset[Item]):
    """One split of a dataset in any label format. `dataset[i]` gives

    image   float tensor [H, W, 3] in 0..1, the original
    img     float32 array [448, 448, 3] in 0..1, after `transform`, which may change pixels only
    target  {"boxes": [N, 4] in original pixels, "labels": [N] from 1, "difficult": [N] bool}
    grid    float tensor [7, 7, 5·B + C], from the objects that are not difficult

    `root_file` may be a list of datasets. Other keywords are the recipe keys for reading labels,
    such as `classes` and `keep_classes`.
    """

    parse_xml_to_dict = staticmethod(parse_xml_to_dict)

    def __init__(
        self,
        root_file: PathLike | Sequence[PathLike] | Annotations,
        transform: Transform | Sequence[Transform] | None = None,
        txt_name: str = "train.txt",
        images_size: int = 448,
        *,
        grid: tuple[int, int] = (7, 7),
        num_boxes: int = 2,
        **label_keys: Any,
    ) -> None:
        if not isinstance(root_file, Annotations):
            roots = [root_file] if isinstance(root_file, str | os.PathLike) else root_file
            options = load_recipe(changes=only_used(label_keys, LABEL_KEYS))
            root_file = read_split(roots, txt_name, options)
            root_file = root_file.take(root_file.readable | ~root_file.has_image)
        self.annotations = root_file
        self.transforms = [transform] if callable(transform) else list(transform or [])
        self.image_size = images_size
        self.resize = Resize(images_size)
        self.grid = grid
        self.num_boxes = num_boxes
        self.class_dict = {name: label for label, name in enumerate(root_file.classes, 1)}
        self.xml_list = _VocDicts(root_file)

    @classmethod
    def resized(cls, annotations: Annotations, resize: Resize, num_boxes: int = 2) -> Self:
        cells = resize.size // resize.stride
        dataset = cls(
            annotations, images_size=resize.size, grid=(cells, cells), num_boxes=num_boxes
        )
        dataset.resize = resize
        return dataset

    def __len__(self) -> int:
        return len(self.annotations)

    def __getitem__(self, index: int) -> Item:
        index = range(len(self))[index]
        image = self.read_image(index)
        img = self.resize.apply(image).astype(np.float32) / 255
        for transform in self.transforms:
            img = transform(img)

        boxes, labels, difficult = self.annotations.objects(index)
        target = {
            "boxes": torch.tensor(boxes, dtype=torch.float32),
            "labels": torch.tensor(labels),
            "difficult": torch.tensor(difficult),
        }
        in_input = self.resize.to_input(boxes, self.annotations.sizes[index])
        grid = self.encode(in_input[~difficult], labels[~difficult])
        return torch.from_numpy(image) / 255, np.asarray(img, dtype=np.float32), target, grid

    def read_image(self, index: int) -> np.ndarray:
        """uint8 [H, W, 3], upright."""
        file = self.annotations.image(index)
        return read_image(file if file.path else self.annotations.label_files[index] + "'s image")

    def encode(self, boxes: Tensor | ArrayLike, labels: Tensor | ArrayLike) -> Tensor:
        return grids.encode(boxes, labels, self.grid, self.num_boxes, len(self.class_dict))

    def decode(self, grid: Tensor) -> Detections:
        return grids.decode(grid, self.num_boxes)

    @staticmethod
    def collate_fn(
        items: Sequence[Item],
    ) -> tuple[list[Tensor], Tensor, list[dict[str, Tensor]], Tensor]:
        """→ originals, imgs [n, 3, 448, 448], targets, grids [n, 7, 7, 30]."""
        images, imgs, targets, cells = zip(*items, strict=True)
        batch = torch.from_numpy(np.stack(imgs)).permute(0, 3, 1, 2).contiguous()
        return list(images), batch, list(targets), torch.stack(cells)


class _VocDicts(Sequence[dict[str, Any]]):
    """Each image's annotation as VOC XML's dict, built when it is asked for."""

    def __init__(self, annotations: Annotations) -> None:
        self.annotations = annotations

    def __len__(self) -> int:
        return len(self.annotations)

    @overload
    def __getitem__(self, index: int) -> dict[str, Any]: ...
    @overload
    def __getitem__(self, index: slice) -> list[dict[str, Any]]: ...
    def __getitem__(self, index: int | slice) -> Any:
        row = range(len(self))[index]
        if isinstance(row, range):
            return [self[i] for i in row]
        file = self.annotations.image(row)
        own_file = file.path and not file.length
        name = os.path.basename(file.path) if own_file else f"{self.annotations.ids[row]}.jpg"
        return to_dict(self.annotations, row, name)
