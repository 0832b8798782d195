"""Starting a network from another's weights, whose classes may differ."""

from models.yolo import YOLOv1


def copy_into(model: YOLOv1, source: YOLOv1, old_labels: list[int]) -> list[str]:
    """Copy all that fits from `source`, and return the names of the tensors that don't.

    `old_labels[k − 1]` is the label in `source` of class k, or 0 for a class that is new.
    """
    old, skipped = source.state_dict(), []
    depths = [5 * m.num_boxes + m.settings["num_classes"] for m in (model, source)]
    boxes = 5 * model.num_boxes
    rows = [*range(boxes), *(boxes + k for k, label in enumerate(old_labels) if label)]
    old_rows = [*range(boxes), *(boxes + label - 1 for label in old_labels if label)]
    # Under another activation, or for another number of boxes, the old outputs mean something else.
    alike = (source.num_boxes, source.activation) == (model.num_boxes, model.activation)
    for key, new in model.state_dict().items():
        is_output = key.startswith("network.output.")
        if is_output and key in old and alike:
            new, value = new.unflatten(0, (-1, depths[0])), old[key].unflatten(0, (-1, depths[1]))
            if new[:, 0].shape == value[:, 0].shape:  # [cells, depth, ...]
                new[:, rows] = value[:, old_rows]
                continue
        elif not is_output and key in old and old[key].shape == new.shape:
            new.copy_(old[key])
            continue
        skipped.append(key)
    return skipped
