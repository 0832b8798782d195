// Part 2, the target and the loss: what `encode` makes of the true boxes, and equation 3.

const TERMS = ["xy", "wh", "object", "no_object", "class"]; // as in YoloLoss.names

const lossPart = {
  help: `Drag on the photo to draw a true box. Drag its centre dot to move it, or a corner to
    resize it. Shift with an arrow moves it too, and Delete removes it. Click a cell to see its loss.`,

  render() {
    const target = encode(grid, state.truths.filter((truth) => !truth.difficult));
    const cells = range(grid.rows * grid.cols).map((at) => cellLoss(grid, target, at, state));
    const cell = shownCell();
    byId("no-truths").hidden = state.truths.length > 0;
    listTruths(target);
    fill("target-title", `The target of ${cellName(cell)}`);
    fill("target", targetOf(cell, target, cells[cell]));
    showTerms(cell, cells, workings(cell, target, cells[cell]));
    Object.assign(this, { target, responsible: cells[cell].responsible });
  },

  draw() {
    const bold = { width: 4, text: `box ${this.responsible + 1}, responsible`, below: true };
    const faint = { width: 1.5, dashed: true, text: "" };
    drawCellAndBoxes(shownCell(), ({ slot }) => (slot === this.responsible ? bold : faint));
    drawTruths(this.target);
  },
};

/** What `encode` wrote into a cell, beside the output, and which box is responsible. */
function targetOf(cell, target, { ious, responsible }) {
  const [truth, encoded, own] = [target.owners.get(cell), split(target, cell), boxesOf(cell)];
  const zero = () => number(0, "No object's centre is in this cell, so its whole target is 0.");
  const header = ["", chip("target", GREEN), ...own.map(({ slot }) => slotChip(slot))];
  const rows = FIELDS.map((name, field) => [
    name,
    truth ? targetNumber(truth, field, encoded.boxes[0][field]) : zero(),
    ...own.map((found) => outputNumber(found, field)),
  ]);
  if (!truth) {
    const verdict = "This cell has no object. No box is responsible, and only confidences count.";
    return [make("p", verdict), table(header, rows)];
  }

  const overlap = ({ uncut, slot }) => iouNumber(uncut, slotColour(slot), truth.box, GREEN);
  const reason = ious[responsible] > 0 ? "its IoU is the highest" : "none touches, and it is nearest";
  const explain = (label, value) => [
    `The output for ${className(label)} is ${fixed(value)}. Its squared error adds
      ${fixed((value - encoded.classes[label - 1]) ** 2)} to the class term.`,
  ];
  return [
    make("p", slotChip(responsible), ` is responsible for “${truthName(truth)}”: ${reason}.`),
    table(header, [...rows, ["IoU", "", ...own.map(overlap)]]),
    own.map((found) => twoIous(found, truth)),
    make("p.quiet", "The classes: output → target"),
    classBars(split(grid, cell).classes, explain, encoded.classes.map((value) => ` → ${value}`)),
  ];
}

/** One of the five numbers that `encode` wrote for `truth`. It stores w and h without the root. */
function targetNumber(truth, field, value) {
  const [cell, [x, y]] = [cellOf(truth), centreOf(truth.box)];
  const [row, col] = rowAndCol(grid, cell);
  const [x1, y1, x2, y2, width, height] = [...toPixels(truth.box), ...extent].map(whole);
  const text = [
    `The true centre is ${fixed(x)} of the way across: ${fixed(x)} × ${grid.cols} − ${col}.`,
    `The true centre is ${fixed(y)} of the way down: ${fixed(y)} × ${grid.rows} − ${row}.`,
    `w = (${x2} − ${x1}) / ${width} pixels. The loss takes its square root.`,
    `h = (${y2} − ${y1}) / ${height} pixels. The loss takes its square root.`,
    "1 only marks the cell as occupied. The responsible box's confidence is trained to its IoU.",
  ][field];
  const shape = { cell, box: truth.box, uncut: truth.box };
  const node = number(value, text, field < 4 && measure(shape, field, cellBox(cell), GREEN));
  return FIELDS[field].startsWith("√") ? phrase`√${node} = ${fixed(Math.sqrt(value))}` : node;
}

/** The five lines of equation 3, with one cell's numbers put in. */
function workings(cell, target, { terms, ious, responsible }) {
  const [{ boxes, classes }, truth] = [split(grid, cell), split(target, cell)];
  const [box, [x, y, w, h], k] = [boxes[responsible], truth.boxes[0], argmax(truth.classes)];
  const square = (a, b) => `(${a % 1 ? fixed(a) : a}\xa0−\xa0${signed(b)})²`;
  const idle = boxes.filter((other) => other !== box).map((other) => square(0, other[4]));
  const noObject = `${state.lambdaNoobj} × [${idle.join(" + ") || 0}]`;
  if (!box) return TERMS.map((name) => (name === "no_object" ? noObject : "0: no object here"));
  return [
    `${state.lambdaCoord} × [${square(x, box[0])} + ${square(y, box[1])}]`,
    `${state.lambdaCoord} × [${square(w ** 0.5, box[2])} + ${square(h ** 0.5, box[3])}]`,
    square(ious[responsible], box[4]),
    noObject,
    `${square(1, classes[k])} + ${fixed(terms[4] - (1 - classes[k]) ** 2)} for the others`,
  ];
}

/** Each term and their total, for one cell and summed over all. */
function showTerms(cell, cells, worked) {
  [...TERMS, "total"].forEach((name, line) => {
    const values = cells.map(({ terms }) => terms[line] ?? sum(terms));
    const most = values[argmax(values)];
    const what = name === "total" ? "All five terms" : `The term “${name}” of YoloLoss`;
    const own = `${what}, in ${cellName(cell)} alone. ${worked[line] ?? ""}`;
    const summed = `${what}, summed over ${count(cells.length, "cell")}. The brighter a cell, the
      more it adds; the most is ${fixed(most)}.`;
    const [formula, here, all] = byId(`term-${name}`).cells;
    formula.querySelector("small").textContent = worked[line] ?? "";
    here.replaceChildren(number(values[cell], own));
    all.replaceChildren(number(sum(values), summed, () => drawHeat((at) => values[at] / most)));
  });
}
