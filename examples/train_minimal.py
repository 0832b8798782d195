"""The whole method on one page: labels → grid → network → loss → weights → boxes → mAP.

    python examples/train_minimal.py path/to/dataset

The dataset needs a train and a val split. train.py does the same, with augmentation, caches and
resuming around it.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch.utils.data import DataLoader

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that a bare clone needs no install

from yolov1 import Detector, My_Dataset, YoloLoss, YOLOv1, evaluate, save_weights


def main() -> None:
    parser = argparse.ArgumentParser(description="Train YOLOv1 in a plain loop.")
    parser.add_argument("data")
    parser.add_argument("--backbone", default="resnet18", help="`paper` is Figure 3, untrained")
    parser.add_argument("--from-scratch", action="store_true", help="download no backbone")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--out", default="runs/minimal/best.safetensors")
    args = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    torch.manual_seed(0)

    # Section 2: each photo becomes a 448×448 image, and its labels a 7×7×(2·5 + C) grid.
    dataset = My_Dataset(args.data, txt_name="train.txt")
    loader = DataLoader(dataset, batch_size=8, shuffle=True, collate_fn=dataset.collate_fn)

    # Section 2.1: one network, from the image to a grid of that same shape.
    model = YOLOv1(
        num_classes=len(dataset.class_dict),
        backbone=args.backbone,
        pretrained=not args.from_scratch,
        activation="linear",  # as in the paper
    ).to(device)

    # Section 2.2: equation 3. Adam needs far fewer steps than the paper's SGD.
    criterion = YoloLoss()
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-3)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs * len(loader))

    for epoch in range(1, args.epochs + 1):
        total = 0.0
        for _, images, _, grids in loader:
            output = model(images.to(device))  # [n, 3, 448, 448] → [n, 7, 7, 10 + C]
            loss = criterion(output, grids.to(device))

            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), max_norm=10)
            optimizer.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(loader):.4f}")

    # The file holds the class names and the network's settings, so predict.py can use it too.
    save_weights(model, dataset.class_dict, args.out)

    # Section 2.3: score every box, drop the weak ones, and keep the best of those that overlap.
    photo = My_Dataset(args.data, txt_name="val.txt")[0][0]
    result = Detector.load(args.out)(photo)
    picture = Path(args.out).with_suffix(".jpg")
    result.draw().save(picture)
    print(f"the first validation photo: {result}; see {picture}")

    # Section 4.1: mean average precision, against the label files.
    print(f"mAP: {evaluate(args.out, args.data, split='val').map:.3f}")


if __name__ == "__main__":
    main()
