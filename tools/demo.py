"""Find objects in a photo, then train a network on generated shapes. Nothing is downloaded."""

from pathlib import Path

from engine.predict.detector import Detector
from tools.cli import Parser
from tools.shapes import draw_shapes, write_shapes
from utils.draw_grid import save_picture
from utils.files import output_folder
from utils.messages import say

PHOTO = Path(__file__).parents[1] / "docs/photo.jpg"
# 112 pixels at stride 16 keep the 7×7 grid for a fraction of the work.
RECIPE = {"backbone": "resnet10t", "pretrained": False, "image_size": 112, "stride": 16}
RECIPE |= {"head_width": 96, "batch_size": 8, "lr": 0.002, "scale": 0.2}
RECIPE |= {"weights": None, "resize": "stretch", "crop": None}


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_device()
    parser.add_out("demo")
    args = parser.parse_args(argv)

    # The run lies a folder deeper than others, so predict.py never takes it for the newest.
    out = output_folder(args.out, "demo")
    result = Detector.load("voc-tiny", args.device)(PHOTO)
    save_picture(result.draw(), out / "photo.png")
    say(f"voc-tiny finds {result} in a photo → {out / 'photo.png'}")

    from engine.train.train import train  # only now, so that the first result comes sooner

    say("now a network learns to find shapes, from scratch; Ctrl-C stops it")
    data = write_shapes(out / "shapes", train=400, val=40)
    run = train(
        data,
        None,
        out=out / "run",
        resume=False,
        epochs=args.epochs,
        device=args.device,
        **RECIPE,
    )
    picture, _ = draw_shapes(seed=1002, size=(800, 600))
    result = Detector.load(run, args.device)(picture)
    save_picture(result.draw(), out / "prediction.png")
    say(f"a new picture: {result} → {out / 'prediction.png'}")
    return 0
