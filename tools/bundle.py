"""For maintainers: make a run a bundled model. python -m tools.bundle RUN voc"""

from configs.backbones import TRANSFORMERS
from models.backbones import Backbone
from models.io import hub
from models.io.find import BUNDLED, find_weights
from models.io.weights import BACKBONE, Weights, load_weights
from utils.cli import Parser, run
from utils.messages import InputError, say


def main(argv: list[str] | None = None) -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run")
    parser.add_argument("name", choices=BUNDLED)
    args = parser.parse_args(argv)
    weights = load_weights(find_weights(args.run))
    if weights.settings["backbone"] in TRANSFORMERS:
        leave_backbone_on_the_hub(weights)
    # A run that starts from it should get the length that suits its own dataset.
    weights.trained_by = (weights.trained_by or {}) | {"epochs": "auto", "validate_every": 1}
    weights.save(BUNDLED[args.name])
    say(f"saved {BUNDLED[args.name]}")
    return 0


def leave_backbone_on_the_hub(weights: Weights) -> None:
    name = weights.settings["backbone"]
    repository = TRANSFORMERS[name].repository
    for key, original in Backbone(name, True, 448, 64).model.state_dict().items():
        own = weights.state.pop(BACKBONE + key, None)
        if own is None or not own.allclose(original, atol=1e-6):
            raise InputError(f"the run's backbone is not {repository}, unchanged")
    weights.hub_backbone = {"repository": repository, "sha256": hub.checksum(hub.fetch(repository))}


if __name__ == "__main__":
    run(main)
