// Part 3, from all boxes to the detections: the threshold, and NMS step by step.

const LISTED = 30; // a list shows this many boxes at a time, since a fine grid has thousands

const detectionsPart = {
  help: "Point at a cell, or tap it, to see what became of its boxes; or at an underlined number.",

  render() {
    const { kept, detections } = outcome();
    const step = currentStep();
    fill("funnel", funnel());
    fill("printed", comparedWithPrinted(detections));

    Object.assign(byId("step"), { max: kept.length + 1, value: step });
    byId("back").disabled = step === 0;
    byId("next").textContent = step > kept.length ? "Start" : "Next";
    fill("story", storyOf(step));
    const done = range(Math.min(step, kept.length));
    if (step <= kept.length) done.reverse(); // so that the newest is beside the buttons
    const rows = done.slice(0, LISTED).map((i) => keptRow(kept[i], i + 1));
    fill("kept", rows, more(done.length - LISTED));

    const isMiss = ({ label, score }) => isWanted(label) && score <= float32(thresholdOf(label));
    const misses = grid.ranked.filter(isMiss);
    fill("misses", items(misses.slice(0, 3), describe));
    const fate = (box) => phrase`${slotChip(box.slot)} ${classAndScore(box)} ${fateOf(box)}`;
    fill("fates-title", `The boxes of ${cellName(shownCell())}`);
    fill("fates", items(boxesOf(shownCell()), fate));
    byId("objects").hidden = !state.truths.length;
    fill("verdicts", items(state.truths, verdictOn));
  },

  draw() {
    const { candidates, kept, detections } = outcome();
    const step = currentStep();
    const current = kept[step - 1];
    if (step > kept.length) drawDetections(detections);
    else {
      dim();
      const done = new Set(kept.slice(0, step));
      const waiting = candidates.filter((found) => !done.has(found.removedBy ?? found));
      for (const { box } of waiting) drawBox(box, WHITE, { width: 1, halo: false });
      for (const { box } of done) drawBox(box, GREEN, { width: 1.5 });
      for (const { box } of current?.removed ?? []) drawBox(box, RED, { width: 2, dashed: true });
      if (current) drawBox(current.box, GREEN, { width: 4, text: caption(current) });
    }
    if (state.pointed === null) drawCell(state.cell);
    else drawCellAndBoxes(state.pointed, () => ({ dashed: true, width: 2 }));
  },

  /** The caption for the cell that is pointed at. */
  about(cell) {
    const found = bestOf(boxesOf(cell), ({ score }) => score);
    return `${caption(found)}, ${boxName(found)}. ${make("p", fateOf(found)).textContent}`;
  },
};

/** `detect` at the reader's settings, worked out again only when they change. */
function outcome() {
  const key = String([state.conf, state.maxIou, state.everyClass]);
  if (outcome.key !== key) {
    const { agnostic, wanted, classConf } = data;
    const result = detect(grid.boxes, { ...state, agnostic, wanted, classConf });
    result.detections = result.kept.filter(isOnPhoto);
    Object.assign(outcome, { key, result });
  }
  return outcome.result;
}

const isOnPhoto = (found) => area(intersection(found.box, photoBox)) > 0;
const currentStep = () => Math.min(state.step, outcome().kept.length + 1);
const more = (n) => n > 0 && make("li.quiet", `and ${whole(n)} more`);

function goToStep(step) {
  const { kept } = outcome();
  const cell = kept[step - 1]?.cell ?? state.cell;
  update({ part: "detections", step: step > kept.length ? Infinity : step, cell });
}

function drawDetections(detections) {
  for (const found of detections.toReversed()) {
    const text = detections.length <= LISTED * state.zoom && caption(found);
    drawBox(intersection(found.box, photoBox), classColour(found.label), { text });
  }
}

function drawByScore(boxes) {
  const faintest = boxes.length > 1000 ? 0 : 0.5;
  dim();
  for (const { box, label, score } of boxes) {
    const style = { width: 1 + 4 * score, opacity: Math.min(1, faintest + 3 * score), halo: false };
    if (style.opacity > 0.03) drawBox(box, classColour(label), style);
  }
}

/** How many boxes each stage leaves. Pointing at a stage draws them. */
function funnel() {
  const { passed, candidates, detections } = outcome();
  const classes = state.everyClass ? ` × ${count(data.classes.length, "class", "classes")}` : "";
  const stage = (boxes, noun, text) => {
    const title = make("span.number", `${whole(boxes.length)} ${noun}`);
    return make("li", explained(title, `${text}, thicker by score.`, () => drawByScore(boxes)));
  };
  return [
    stage(grid.boxes, `boxes${classes}`, "Every box of every cell"),
    stage(passed, "over the threshold", "Those whose confidence × class is high enough"),
    data.wanted && stage(candidates, "in --classes", "Those whose class --classes keeps"),
    stage(detections, "after NMS", "Those that overlap no better detection too much"),
  ];
}

function storyOf(step) {
  const { candidates, kept } = outcome();
  const passes = `over the threshold${data.wanted ? " and in --classes" : ""}`;
  if (!kept.length) return `No box is ${passes}, so NMS has nothing to do.`;
  if (step === 0) return `The white boxes are ${passes}. NMS takes them by falling score.`;
  if (step > kept.length) {
    return `The result: NMS kept ${kept.length} and removed ${candidates.length - kept.length}.`;
  }
  const [found, rivals] = [kept[step - 1], data.agnostic ? "any class" : "its class"];
  const removed = found.removed.length ? "They are in red." : "There is none.";
  return `Step ${step} of ${kept.length}: keep the best that is left, ${caption(found)}, in green.
    Remove each box of ${rivals} whose IoU with it is over ${short(state.maxIou)}. ${removed}`;
}

function keptRow(found, step) {
  const isCurrent = step === currentStep();
  const listed = found.removed.slice(0, isCurrent ? LISTED : 3);
  const removal = (box) => phrase`${bad("removes")} ${describe(box)}, IoU\xa0${removalIou(box)}`;
  return make(
    isCurrent ? "li.chosen" : "li",
    phrase`${link(`Step ${step}`, () => goToStep(step))} keeps ${describe(found)}`,
    !isOnPhoto(found) && ", which is then dropped, as it lies in the padding",
    make("ul", items(listed, removal), more(found.removed.length - listed.length)),
  );
}

/** Says whether the page's detections are the ones that predict.py gave. */
function comparedWithPrinted(detections) {
  const printed = data.printed.map((found) => ({ ...found, box: toInput(found.box) }));
  const names = printed.slice(0, 8).map(caption).join(", ") + (printed.length > 8 ? ", …" : "");
  const title = make("span.number", count(printed.length, "detection"));
  const shown = explained(title, names || "Nothing.", () => drawDetections(printed));
  if (Object.keys(AS_RUN).some((key) => state[key] !== AS_RUN[key])) {
    const back = link("Go back to those", () => update(AS_RUN));
    return phrase`At its own settings, predict.py gave ${shown}. ${back}`;
  }
  const isSame = (own, found) =>
    own.label === found.label &&
    Math.abs(own.score - found.score) < 1e-4 &&
    iou(intersection(own.box, photoBox), found.box) > 0.99;
  const isOurs = (found) => detections.some((own) => isSame(own, found));
  if (printed.length === detections.length && printed.every(isOurs)) {
    return phrase`This is what predict.py gave: ${shown}.`;
  }
  return phrase`${bad("predict.py's result differs:")} ${shown}. ${data.whyDiffers}`;
}
