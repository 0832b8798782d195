"""The pretraining's photos with a teacher's features, and random views of them."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from data.annotations import Annotations
from data.resize import GREY
from engine.device import autocast, choose_precision
from models.backbones import Pretrained
from utils.images import read_image

CPU = torch.device("cpu")
PRECISION = choose_precision("auto", CPU)
SIZE = 448  # of a stored photo's long side
PATCHES = 196  # of the teacher, in a photo
COMPONENTS = 128  # of its 384 channels, by PCA


class Photo(NamedTuple):
    pixels: Tensor  # [H, W, 3] uint8
    features: Tensor  # [channels, h, w], the teacher's
    boxes: Tensor  # [N, 4] in 0..1
    labels: Tensor  # [N], 0 for a difficult object


class View(NamedTuple):
    """A square to learn from, or a batch of them."""

    image: Tensor  # [S, S, 3] uint8
    features: Tensor  # [channels, S/16, S/16], 0 outside the photos
    boxes: Tensor  # [N, 4] in 0..1
    labels: Tensor  # [N]
    ignored: Tensor  # [S/8, S/8]: cells of objects that are difficult, or mostly cut off


def prepare(sets: dict[str, Annotations], folder: Path) -> dict[str, list[Photo]]:
    """Each set's photos, which are kept in `folder`."""
    teacher, prepared = Pretrained("dinov2-small", True, SIZE).eval(), {}
    for layer in teacher.modules():
        if isinstance(layer, torch.nn.Linear):
            layer.to(PRECISION)  # once, and not for each photo
    for name, images in sets.items():
        file = folder / f"{name}.pt"
        if not file.exists():
            rows = tqdm(np.flatnonzero(images.readable).tolist(), name, mininterval=30)
            torch.save([tuple(_photo(images, row, teacher)) for row in rows], file)
        prepared[name] = [Photo(*photo) for photo in torch.load(file, mmap=True)]
    return _reduced(prepared)


@torch.no_grad()
def _photo(images: Annotations, row: int, teacher: Pretrained) -> Photo:
    size, whole = images.sizes[row], read_image(images.image(row))
    scales = SIZE / size.max(), (PATCHES / size.prod()) ** 0.5
    stored, patches = (np.maximum(1, size * scale).round() for scale in scales)
    pixels, seen = (
        torch.from_numpy(cv2.resize(whole, to.astype(int).tolist(), interpolation=cv2.INTER_AREA))
        for to in (stored, 14 * patches)
    )
    with autocast(CPU, PRECISION):
        features = teacher.maps(seen.permute(2, 0, 1)[None] / 255)[0][0].bfloat16()
    boxes, labels, difficult = images.objects(row)
    shares = torch.tensor(boxes / np.tile(size, 2), dtype=torch.float32)
    return Photo(pixels, features, shares, torch.tensor(labels * ~difficult))


def _reduced(sets: dict[str, list[Photo]]) -> dict[str, list[Photo]]:
    """Centred and half whitened, or the cosine would be for what all features have in common."""
    some = [photo for photos in sets.values() for photo in photos[::25]]
    sample = torch.cat([photo.features.flatten(1) for photo in some], dim=1).float()
    variances, axes = torch.linalg.eigh(sample.cov())
    axes = axes * axes.sum(0).sign()  # so that every machine finds the same
    mean, axes = sample.mean(1, keepdim=True), (axes / variances**0.25).T[-COMPONENTS:]

    def reduce(features: Tensor) -> Tensor:
        return (axes @ (features.flatten(1) - mean)).unflatten(1, features.shape[1:]).half()

    return {
        name: [photo._replace(features=reduce(photo.features)) for photo in photos]
        for name, photos in sets.items()
    }


def view(photos: list[Photo], side: int, mosaic: float, random: np.random.Generator) -> View:
    """One photo or a mosaic of four, each scaled, shifted, perhaps flipped, and recoloured."""
    cuts, scales = [[0, side], [0, side]], (0.5, 1.3)
    if random.random() < mosaic:
        middle = 16 * random.integers(side // 48, side // 24 + 1, size=2)
        cuts, scales = [[0, int(at), side] for at in middle], (0.3, 0.9)
    image = np.empty((side, side, 3), np.uint8)
    features, boxes, labels = torch.zeros(COMPONENTS, side // 16, side // 16), [], []
    for x1, x2 in zip(cuts[0], cuts[0][1:], strict=False):
        for y1, y2 in zip(cuts[1], cuts[1][1:], strict=False):
            photo = photos[random.integers(len(photos))]
            part = _part(photo, np.array([x2 - x1, y2 - y1]), scales, random)
            image[y1:y2, x1:x2], features[:, y1 // 16 : y2 // 16, x1 // 16 : x2 // 16] = part[:2]
            boxes.append(part[2] + [x1, y1, x1, y1])
            labels.append(part[3])
    corners, ids = np.concatenate(boxes), np.concatenate(labels)
    ignored = np.zeros((side // 8, side // 8), bool)
    for x1, y1, x2, y2 in (corners[ids == 0] / 8).round().astype(int):
        ignored[y1:y2, x1:x2] = True
    corners = np.vstack([corners[ids > 0] / side, np.zeros(4)]).astype(np.float32)
    parts = image, corners, np.append(ids[ids > 0], 0), ignored
    pixels, *targets = map(torch.from_numpy, parts)
    return View(pixels, features, *targets)


def _part(
    photo: Photo, room: np.ndarray, scales: tuple[float, float], random: np.random.Generator
) -> tuple[np.ndarray, Tensor, np.ndarray, np.ndarray]:
    """The pixels, features, boxes and labels that show in a window of the size `room`."""
    scale = np.exp(random.uniform(*np.log(scales)) + random.uniform(-0.1, 0.1, 2))
    size = (np.array(photo.pixels.shape[1::-1]) * scale).round().clip(1).astype(int)
    spare = room - size
    corner = random.integers(np.minimum(spare, 0), np.maximum(spare, 0) + 1)
    pixels = cv2.resize(photo.pixels.numpy(), size.tolist())
    boxes, features = photo.boxes.numpy(), photo.features.float()
    if random.random() < 0.5:
        pixels, features, boxes = cv2.flip(pixels, 1), features.flip(2), boxes[:, [2, 1, 0, 3]]
        boxes[:, ::2] = 1 - boxes[:, ::2]

    (x1, y1), (x2, y2) = np.maximum(corner, 0), np.minimum(corner + size, room)
    shown = pixels[y1 - corner[1] : y2 - corner[1], x1 - corner[0] : x2 - corner[0]]
    saturation, *gains = np.exp(random.uniform(-1, 1, 5) * [0.5, 0.4, 0.06, 0.06, 0.06])
    colour = (saturation * np.eye(3) + (1 - saturation) / 3) * gains[0] * np.c_[gains[1:]]
    image = np.full((room[1], room[0], 3), GREY, np.uint8)
    image[y1:y2, x1:x2] = cv2.transform(shown, colour)

    xs, ys = (2 * (torch.arange(8, room[i], 16) - corner[i]) / size[i] - 1 for i in (0, 1))
    places = torch.stack(torch.meshgrid(xs, ys, indexing="xy"), dim=-1)
    features = F.grid_sample(features[None], places[None], "bilinear", "border", False)[0]

    whole = boxes * np.tile(size, 2) + np.tile(corner, 2)
    boxes = whole.clip(0, np.tile(room, 2))
    sides = boxes[:, 2:] - boxes[:, :2]
    is_shown = sides.prod(1) > 0.3 * (whole[:, 2:] - whole[:, :2]).prod(1)
    labels = photo.labels.numpy() * is_shown * (sides.min(1) > 3)
    return image, features * (places.abs().amax(-1) < 1), boxes, labels


def collate(views: list[View]) -> View:
    return View(*(pad_sequence(list(part), batch_first=True) for part in zip(*views, strict=True)))
