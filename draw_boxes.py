"""See labels beside the grid targets made from them: python draw_boxes.py --data VOC2012"""

from configs.keys import draw_boxes_keys
from configs.recipes import load_recipe, parse_settings
from tools.cli import Parser, changes_from, run, within
from utils.files import output_folder, safe_name, unused_name
from utils.messages import InputError, say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    add = parser.add_argument
    parser.add_data()
    add("--split", help="default: train; `all` is every split")
    add("--count", type=within(int, 1), default=8, help="images to draw (default: 8)")
    add("--augment", action="store_true", help="show the pixels as the recipe augments them")
    parser.add_recipe()
    add("--seed", type=int, help="draws another sample")
    parser.add_out("draw_boxes")
    add("--show", action="store_true", help="also open a window; q closes it")
    args = parser.parse_args(argv)
    keys = changes_from(args, draw_boxes_keys(args.augment))
    recipe = load_recipe(args.config, keys)
    if args.split and "train_split" in parse_settings(args.set):
        parser.error("give --split or --set train_split, not both")
    split = args.split or recipe.train_split

    from data.loading.pictures import inspect
    from data.reading.labels import read_split
    from engine.device import choose_device
    from engine.recipe.resolve import resolve
    from utils.draw_grid import save_picture
    from utils.window import Window

    images = read_split(args.data, split, recipe)
    if not images.readable.any():
        raise InputError(f"{args.data[0]}: the split {split} has no images to draw on")
    recipe = resolve(args.config, keys, images, choose_device(quiet=True)).recipe
    out, window = output_folder(args.out, "draw_boxes"), Window(args.show)
    taken = {path.stem.casefold() for path in out.iterdir()}
    for name, picture in inspect(images, recipe, args.count, args.augment):
        path = out / f"{unused_name(safe_name(name), taken)}.png"
        save_picture(picture, path)
        say(str(path))
        window.show(picture, name)
    return 0


if __name__ == "__main__":
    run(main)
