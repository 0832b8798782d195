// Why a box, or a true object, was or was not detected.

const MATCH = 0.5; // the IoU at which VOC's scoring counts an object as found

function scoreNumber(found) {
  const text = `Equation 1 for ${boxName(found)}: its confidence, ${fixed(found.confidence)},
    × the cell's ${fixed(found.classes[found.label - 1])} for ${className(found.label)}.
    A negative factor counts as 0.`;
  return number(found.score, text, () => {
    dim();
    drawCell(found.cell);
    drawBox(found.box, classColour(found.label), { width: 4, text: caption(found) });
  });
}

function iouNumber(a, colourA, b, colourB) {
  const pixels = (share) => whole(share * extent[0] * extent[1]);
  const shared = intersection(a, b);
  const text = `Intersection over union: the two boxes share ${pixels(area(shared))} pixels
    (yellow), of the ${pixels(area(a) + area(b) - area(shared))} that they cover together.`;
  return number(iou(a, b), text, () => {
    dim();
    if (area(shared)) shade(shared, YELLOW, 0.4);
    drawBox(a, colourA);
    drawBox(b, colourB);
  });
}

/** The loss takes a box whole, and detecting clips it to the input, so it can have two IoUs. */
function twoIous({ slot, box, uncut }, truth) {
  const [unclipped, clipped] = [uncut, box].map((own) => fixed(iou(own, truth.box)));
  if (data.noLoss || unclipped === clipped) return null;
  return make("p.quiet", `Box ${slot + 1} reaches past the input's edge. The loss takes it whole,
    for an IoU of ${unclipped}; a detection is clipped to the input, for ${clipped}.`);
}

const removalIou = ({ box, removedBy }) => iouNumber(box, RED, removedBy.box, GREEN);
const classAndScore = (found) => phrase`${classChip(found.label)} ${scoreNumber(found)}`;
const notDetected = (reason) => phrase`${bad("Not detected:")} ${reason}.`;

function describe(found) {
  const place = link(boxName(found), () => update({ part: "cell", cell: found.cell }));
  return phrase`${classAndScore(found)} ${place}`;
}

/** What became of a box, as one of the class `label`. */
function fateOf({ cell, slot, box, label, score, classes }) {
  const { candidates, kept } = outcome();
  const found = candidates.find((c) => c.cell === cell && c.slot === slot && c.label === label);
  const whose = label in data.classConf ? `the threshold of ${className(label)}` : "the threshold";
  const [threshold, best] = [`${whose}, ${short(thresholdOf(label))}`, argmax(classes) + 1];
  if (!area(box)) return notDetected("no part of it is inside the input");
  if (!isWanted(label)) return notDetected("--classes leaves its class out");
  if (score <= float32(thresholdOf(label))) return notDetected(`its score is not over ${threshold}`);
  if (!found) return notDetected(`a box gets only its best class, here ${className(best)}`);
  if (found.removedBy) {
    const step = kept.indexOf(found.removedBy) + 1;
    return notDetected(phrase`NMS removed it in ${link(`step ${step}`, () => goToStep(step))}. Its
      IoU with ${describe(found.removedBy)} is ${removalIou(found)}, over ${short(state.maxIou)}`);
  }
  if (!isOnPhoto(found)) return notDetected("it lies wholly in the padding");
  return phrase`${make("b.good", "Detected:")} its score is over ${threshold}, and NMS kept it.`;
}

const nearBoxes = new WeakMap(); // by true box; a fine grid is too large to search at every move

/** For a true box: the detection that fits it, or else the box that came nearest to being one. */
function verdictOn(truth) {
  const fit = ({ box }) => iou(box, truth.box);
  if (!nearBoxes.has(truth.box)) {
    const near = grid.boxes.filter((found) => fit(found) >= MATCH);
    nearBoxes.set(truth.box, near.length ? near : [bestOf(grid.boxes, fit)]);
  }
  const near = nearBoxes.get(truth.box).map((found) => asClass(found, truth.label));
  // As in scoring, a box can match only the object of its class that it fits best.
  const peers = state.truths.filter(({ label }) => label === truth.label);
  const fits = (found) =>
    fit(found) >= MATCH && peers.every(({ box }) => iou(box, found.box) <= fit(found));
  const found =
    outcome().detections.find((found) => found.label === truth.label && fits(found)) ??
    bestOf(near.filter(fits), ({ score }) => score);

  const best = found ?? bestOf(near, fit);
  const fault = fit(best) < MATCH ? `no box has an IoU of ${MATCH}` : "it fits a neighbour better";
  const name = explained(chip(truthName(truth), GREEN), "The true box.", () => {
    dim();
    drawBox(truth.box, GREEN, { text: truthName(truth) });
  });
  return phrase`${name} ${truth.difficult && "(difficult)"} Its best box is ${describe(best)},
    IoU\xa0${iouNumber(best.box, WHITE, truth.box, GREEN)}.
    ${make("div", found ? fateOf(found) : notDetected(fault))}${twoIous(best, truth)}`;
}
