"""For maintainers: make a run a bundled model. python -m benchmarks.bundle RUN voc"""

from configs.backbones import TRANSFORMERS
from engine.recipe.decide import DECIDED
from models.backbones import Pretrained
from models.io import hub
from models.io.find import BUNDLED, find_weights
from models.io.weights import Weights, load_weights
from tools.cli import Parser, run
from utils.messages import InputError, say

TRACK_SIZE = 576  # a camera sees objects smaller than VOC's photos show them


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name", choices=BUNDLED)
    args = parser.parse_args(argv)
    weights = load_weights(find_weights(args.run))
    name = weights.settings["context"] or weights.settings["backbone"]
    if name in TRANSFORMERS and not weights.hub_backbone:
        leave_on_the_hub(weights, name)
    if weights.settings["head"] != "attention":  # float16 halves the file
        weights.state = {key: t.half() if t.ndim > 1 else t for key, t in weights.state.items()}

    # A run that starts from it should get what suits its own dataset.
    own = {"epochs": "auto", "batch_size": "auto", "validate_every": 1}
    weights.trained_by = (weights.trained_by or {}) | own
    if args.name == "voc-tiny":  # which default.yaml fine-tunes
        weights.trained_by = {"loss": "distances", "assignment": "auto"}
        weights.decided, weights.track_size = sorted(DECIDED), TRACK_SIZE
    weights.save(BUNDLED[args.name])
    say(f"saved {BUNDLED[args.name]}")
    return 0


def leave_on_the_hub(weights: Weights, name: str) -> None:
    repository = TRANSFORMERS[name].repository
    for key, original in Pretrained(name, True, 448).model.state_dict().items():
        own = weights.state.pop(weights.on_the_hub + key, None)
        if own is None or not own.allclose(original, atol=1e-6):
            raise InputError(f"the run's DINOv2 is not {repository}, unchanged")
    weights.hub_backbone = {"repository": repository, "sha256": hub.checksum(hub.fetch(repository))}


if __name__ == "__main__":
    run(main)
