"""For maintainers: make a run's head a bundled model. python -m tools.bundle RUN voc"""

from models.backbones import dinov2
from models.io import hub
from models.io.find import BUNDLED, find_weights
from models.io.weights import BACKBONE, load_weights
from utils.cli import Parser, run
from utils.messages import InputError, say


def main() -> int:
    parser = Parser(description=__doc__)
    parser.add_argument("run", help="trained on a frozen dinov2-small")
    parser.add_argument("name", choices=BUNDLED)
    args = parser.parse_args()
    path = find_weights(args.run)
    weights, file = load_weights(path), hub.fetch(dinov2.REPOSITORY)
    for key, original in dinov2.Dinov2(file).state_dict().items():
        own = weights.state.pop(BACKBONE + key, None)
        if own is None or not own.allclose(original, atol=1e-6):
            raise InputError(f"{path}: its backbone is not {dinov2.REPOSITORY}, unchanged")
    weights.hub_backbone = {"repository": dinov2.REPOSITORY, "sha256": hub.checksum(file)}
    # A run that starts from it should get the length that suits its own dataset.
    weights.trained_by = (weights.trained_by or {}) | {"epochs": "auto", "validate_every": 1}
    weights.save(BUNDLED[args.name])
    say(f"saved {BUNDLED[args.name]}")
    return 0


if __name__ == "__main__":
    run(main)
