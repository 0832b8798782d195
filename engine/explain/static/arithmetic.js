// The arithmetic of data/grid.py, models/loss.py and NMS once more; tests check that they agree.
// A grid is { rows, cols, numBoxes, depth, values }, and a cell is row · cols + col.
// A box is [x1, y1, x2, y2] in 0..1 of the network's input. Labels count from 1.

const float32 = Math.fround; // wherever rounding could change a cell or pass a threshold
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const range = (length) => Array.from({ length }, (_, i) => i);
const argmax = (values) => values.reduce((best, value, i) => (value > values[best] ? i : best), 0);
const bestOf = (things, merit) => things[argmax(things.map(merit))];
const squaredError = (a, b) => sum(a.map((value, i) => (value - b[i]) ** 2));
const corners = ([x, y, w, h]) => [x - w / 2, y - h / 2, x + w / 2, y + h / 2];
const centreOf = (box) => [(box[0] + box[2]) / 2, (box[1] + box[3]) / 2];
const area = (box) => Math.max(0, box[2] - box[0]) * Math.max(0, box[3] - box[1]);
const rowAndCol = (grid, cell) => [Math.floor(cell / grid.cols), cell % grid.cols];

function intersection(a, b) {
  return [Math.max(a[0], b[0]), Math.max(a[1], b[1]), Math.min(a[2], b[2]), Math.min(a[3], b[3])];
}

function iou(a, b) {
  const shared = area(intersection(a, b));
  return shared / Math.max(area(a) + area(b) - shared, 1e-12);
}

/** A cell's numbers: five for each box, and then the classes. */
function split(grid, cell) {
  const numbers = Array.from(grid.values.subarray(cell * grid.depth, (cell + 1) * grid.depth));
  const boxes = range(grid.numBoxes).map((slot) => numbers.slice(5 * slot, 5 * slot + 5));
  return { boxes, classes: numbers.slice(5 * grid.numBoxes) };
}

/** `locate`: the cell that holds a box's centre, and the offset inside it. */
function locate(grid, box) {
  const [across, down] = centreOf(box.map(float32)).map(float32);
  const [x, y] = [float32(across * grid.cols), float32(down * grid.rows)];
  const col = clamp(Math.floor(x), 0, grid.cols - 1);
  const row = clamp(Math.floor(y), 0, grid.rows - 1);
  return { cell: row * grid.cols + col, x: x - col, y: y - row };
}

/** `encode`: a target shaped like `grid`, and each cell's object. The last takes a shared cell. */
function encode(grid, objects) {
  const target = { ...grid, values: new Float32Array(grid.values.length), owners: new Map() };
  for (const object of objects) {
    const { box, label } = object;
    const { cell, x, y } = locate(grid, box);
    const boxes = range(grid.numBoxes).flatMap(() => [x, y, box[2] - box[0], box[3] - box[1], 1]);
    const oneHot = range(grid.depth - boxes.length).map((k) => (k + 1 === label ? 1 : 0));
    target.values.set([...boxes, ...oneHot], cell * grid.depth);
    target.owners.set(cell, object);
  }
  return target;
}

/** `YoloLoss.cells`: one cell's five terms, its boxes' IoUs, and the responsible one or −1. */
function cellLoss(output, target, cell, { lambdaCoord, lambdaNoobj }) {
  const { boxes, classes } = split(output, cell);
  const truth = split(target, cell);
  const [x, y, w, h, occupied] = truth.boxes[0];
  const object = [x / output.cols, y / output.rows, w, h];
  const guesses = boxes.map((b) => [b[0] / output.cols, b[1] / output.rows, b[2] ** 2, b[3] ** 2]);
  const ious = guesses.map((guess) => iou(corners(guess), corners(object)));
  const merit = Math.max(...ious) > 0 ? ious : guesses.map((guess) => -squaredError(guess, object));
  const responsible = occupied ? argmax(merit) : -1;

  const others = boxes.filter((_, slot) => slot !== responsible);
  const terms = [0, 0, 0, lambdaNoobj * sum(others.map((box) => box[4] ** 2)), 0];
  if (occupied) {
    const box = boxes[responsible];
    terms[0] = lambdaCoord * squaredError(box.slice(0, 2), [x, y]);
    terms[1] = lambdaCoord * squaredError(box.slice(2, 4), [Math.sqrt(w), Math.sqrt(h)]);
    terms[2] = (box[4] - ious[responsible]) ** 2;
    terms[4] = squaredError(classes, truth.classes);
  }
  return { terms, ious, responsible };
}

/** Equation 1. A linear output can be negative, and two negatives must not make a detection. */
const scoreOf = (confidence, chance) => float32(Math.max(0, confidence) * Math.max(0, chance));

/** `score_boxes`, then `best_classes`: every box, with its best class and the score for that. */
function scoreBoxes(output) {
  return range(output.rows * output.cols).flatMap((cell) => {
    const [row, col] = rowAndCol(output, cell);
    const { boxes, classes } = split(output, cell);
    const label = argmax(classes) + 1;
    return boxes.map(([x, y, w, h, given], slot) => {
      const uncut = corners([(col + x) / output.cols, (row + y) / output.rows, w ** 2, h ** 2]);
      const box = uncut.map((value) => clamp(value, 0, 1));
      const confidence = area(box) > 0 ? given : 0;
      const score = scoreOf(confidence, classes[label - 1]);
      return { cell, slot, box, uncut, confidence, classes, label, score };
    });
  });
}

/** The same box, scored for another class. */
function asClass(found, label) {
  return { ...found, label, score: scoreOf(found.confidence, found.classes[label - 1]) };
}

/** The threshold, then NMS. `Detector` does this; `decode_output` does it with `everyClass`. */
function detect(boxes, { conf, classConf = {}, maxIou, everyClass, agnostic, wanted }) {
  const lowest = float32(Math.min(conf, ...Object.values(classConf)));
  const labelsOf = (found) => (everyClass ? found.classes.map((_, k) => k + 1) : [found.label]);
  const passed = boxes
    .filter((found) => found.score > lowest)
    .flatMap((found) => labelsOf(found).map((label) => asClass(found, label)))
    .filter((found) => found.score > float32(classConf[found.label] ?? conf))
    .sort((a, b) => b.score - a.score);
  const candidates = passed.filter((found) => !wanted || wanted.includes(found.label));

  const rivals = {}; // the boxes kept so far, by class
  for (const found of candidates) {
    const better = (rivals[agnostic ? 0 : found.label] ??= []);
    found.removed = [];
    found.removedBy = better.find((other) => iou(other.box, found.box) > maxIou);
    (found.removedBy ? found.removedBy.removed : better).push(found);
  }
  return { passed, candidates, kept: candidates.filter((found) => !found.removedBy) };
}
