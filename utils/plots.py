"""Charts. They use matplotlib's figures without pyplot, so they need no display."""

import io
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from utils.draw_box import drawable
from utils.metrics import Curve

MOST_CLASSES = 100  # more would be unreadable


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=100)
    return buffer.getvalue()


def class_title(name: str, label: int) -> str:
    """A class name that is short, drawable, and not taken for a formula."""
    return drawable(name[:24], label).replace("$", r"\$")


def training_curves(history: Sequence[Mapping[str, Any]]) -> bytes:
    figure = Figure((10, 4), layout="constrained")
    losses, scores = figure.subplots(1, 2)
    epochs = [row["epoch"] for row in history]
    for key in history[0]:
        if key.startswith("loss"):
            losses.plot(
                epochs, [row[key] for row in history], ".-", label=key.removeprefix("loss_")
            )
    checked = [(row["epoch"], row["val_loss"]) for row in history if row.get("val_loss")]
    if checked:
        losses.plot(*zip(*checked, strict=True), "k.--", label="validation")
    losses.set(title="loss", xlabel="epoch", ylim=0)
    losses.legend()
    scored = [row for row in history if row["map"] is not None]
    scores.plot([row["epoch"] for row in scored], [row["map"] for row in scored], ".-")
    scores.set(title="validation mAP", xlabel="epoch", ylim=(0, 1))
    for axes in (losses, scores):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    return to_png(figure)


def compared_curves(
    histories: Mapping[str, Sequence[Mapping[str, float]]], experiments: Sequence[int]
) -> bytes:
    """Runs by name. Those of one experiment, which differ in their seeds, share a colour."""
    figure = Figure((14, max(4.2, 0.25 * len(histories))), layout="constrained")
    titles = {"loss": "training loss", "val_loss": "validation loss", "map": "validation mAP"}
    order = list(dict.fromkeys(experiments))
    for axes, (key, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for i, history in enumerate(histories.values()):
            turn, colour = divmod(order.index(experiments[i]), 10)  # matplotlib has ten colours
            dashes = ("-", "--", ":", "-.")[experiments[:i].count(experiments[i]) % 4]
            rows = [row for row in history if key in row]
            style = f"C{colour}{'.x+'[turn % 3]}{dashes}"
            axes.plot([row["epoch"] for row in rows], [row[key] for row in rows], style)
        axes.set(title=title, xlabel="epoch", ylim=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.grid(alpha=0.3)
    # Matplotlib hides a name that starts with "_", and takes one with "$" for a formula.
    names = [" " + drawable(n[-40:], i).replace("$", r"\$") for i, n in enumerate(histories, 1)]
    figure.legend(axes.lines, names, loc="outside right upper", handlelength=3)
    return to_png(figure)


def precision_recall(names: Sequence[str], curves: Sequence[Curve], metric: str) -> bytes:
    """Each class's curve, with its AP by `metric` in the title."""
    shown = [k for k, curve in enumerate(curves) if curve.objects][:MOST_CLASSES]
    columns = max(1, math.ceil(math.sqrt(len(shown))))
    rows = max(1, math.ceil(len(shown) / columns))
    width, height = 2.4 * columns + 0.9, 2.2 * rows + 0.7
    figure = Figure((width, height))
    figure.subplots_adjust(
        0.75 / width, 0.65 / height, 1 - 0.15 / width, 1 - 0.3 / height, 0.2, 0.35
    )
    for place, k in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, place)
        axes.plot(curves[k].recall, curves[k].precision, marker="." * (len(curves[k].hits) < 20))
        axes.set(xlim=(0, 1.02), ylim=(0, 1.02), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
        ap = curves[k].average_precision(metric)
        axes.set_title(f"{class_title(names[k], k + 1)}: {ap:.3f}", fontsize=10)
        axes.grid(alpha=0.3)
    figure.supxlabel("recall, at IoU 0.5")
    figure.supylabel("precision")
    return to_png(figure)


def dataset_overview(names: Sequence[str], counts: np.ndarray, boxes: np.ndarray) -> bytes:
    """Objects by class, box sizes and box centres, for `boxes` [M, 4] in 0..1."""
    figure = Figure((14, 4.6), layout="constrained")
    classes, sizes, centres = figure.subplots(1, 3)
    order = np.argsort(-counts, kind="stable")[:30].tolist()
    titles = [class_title(names[k], k + 1) for k in order]
    classes.barh(range(len(order)), counts[order], tick_label=titles)
    classes.invert_yaxis()
    classes.tick_params(labelsize=8)
    classes.set_title("objects" if len(names) <= 30 else "objects of the 30 largest classes")

    low, high = boxes[:, :2], boxes[:, 2:]
    for axes, points in ((sizes, high - low), (centres, (low + high) / 2)):
        axes.hist2d(*points.T, bins=40, range=[[0, 1], [0, 1]], cmin=1)
        axes.set_aspect("equal")
    sizes.set(title="box sizes", xlabel="width ÷ the image's", ylabel="height ÷ the image's")
    centres.set(title="box centres", xlabel="x", ylabel="y", ylim=(1, 0))
    return to_png(figure)
