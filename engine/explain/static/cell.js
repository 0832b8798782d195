// Part 1, the grid: one cell's numbers, and how they become boxes.

const FIELDS = ["x", "y", "√w", "√h", "confidence"];

const cellPart = {
  help: `Point at a cell, and click or tap to stay there; the arrow keys move too. Point at a class
    or an underlined number to see where it comes from.`,

  render() {
    const cell = shownCell();
    [byId("row").value, byId("col").value] = rowAndCol(grid, cell);
    const row = (found) => [slotChip(found.slot), ...range(5).map((i) => outputNumber(found, i))];
    fill("numbers", table(["", ...FIELDS], boxesOf(cell).map(row)));
    fill("classes", classBars(split(grid, cell).classes, explainClass));
    fill("decoded", boxesOf(cell).map(decodedBox));
  },

  draw() {
    if (state.classMap) drawHeat(topConfidence, (cell) => classColour(boxesOf(cell)[0].label));
    drawCellAndBoxes(shownCell(), (found) => ({ width: 1.5 + 3 * clamp(found.confidence, 0, 1) }));
  },
};

const address = (cell, channel) => `output[${[...rowAndCol(grid, cell), channel].join(", ")}]`;
const topConfidence = (cell) => Math.max(...boxesOf(cell).map((found) => found.confidence));
const isFraction = (value) => 0 <= value && value <= 1;

function explainClass(label, value) {
  const text = `${address(shownCell(), 5 * grid.numBoxes + label - 1)} = ${fixed(value)}: the chance
    of ${className(label)}, if there is an object here. Bright cells score high for that class.
    ${isFraction(value) ? "" : "A linear output can leave 0..1."}`;
  const score = (cell) => scoreOf(topConfidence(cell), boxesOf(cell)[0].classes[label - 1]);
  return [text, () => drawHeat(score)];
}

/** One of a box's five numbers, as the network gave it. */
function outputNumber(found, field) {
  const value = split(grid, found.cell).boxes[found.slot][field];
  const outside = isFraction(value) ? "" : "It is not in 0..1, so the centre is outside the cell.";
  const squared = `Squared, it is ${fixed(value ** 2)} of the input's`;
  const meaning = [
    `how far the box's centre is from the cell's left edge, in cells. ${outside}`,
    `how far the box's centre is from the cell's top edge, in cells. ${outside}`,
    `the square root of the box's width. ${squared} width.`,
    `the square root of the box's height. ${squared} height.`,
    "how sure the network is that this box fits an object. Bright cells have a confident box.",
  ][field];
  const text = `${address(found.cell, 5 * found.slot + field)} = ${fixed(value)}: ${meaning}`;
  if (field === 4) return number(value, text, () => drawHeat(topConfidence));
  return number(value, text, measure(found, field, cellBox(found.cell)));
}

/** What draws the length that x, y, w or h stands for; x and y from the corner of `from`. */
function measure(found, field, from, colour = slotColour(found.slot)) {
  const [x1, y1, x2, y2] = found.uncut;
  const [x, y] = centreOf(found.uncut);
  const ends = [[from[0], y, x, y], [x, from[1], x, y], [x1, y, x2, y], [x, y1, x, y2]][field];
  return () => {
    dim();
    drawCell(found.cell);
    drawBox(found.box, colour);
    drawLine(ends, YELLOW, { width: 4 });
    drawDot([x, y], colour);
  };
}

/** From a box's numbers to pixels, to its score, and to what became of it. */
function decodedBox(found) {
  const [row, col] = rowAndCol(grid, found.cell);
  const [x, y, w, h, confidence] = range(5).map((field) => outputNumber(found, field));
  const [width, height] = extent.map(Math.round);
  const [left, top] = origin.map((start) => (start < 0 ? ` − ${whole(-start)}` : ""));
  const [x1, y1, x2, y2] = toPixels(found.uncut);
  const padding = left || top ? "The width and height count the input's padding." : "";
  const line = (field, name, formula, pixels, text) => {
    const result = number(pixels, `${text} ${padding}`, measure(found, field, photoBox), 0);
    return [make("dt", name), make("dd", phrase`${formula} =\xa0${result}`)];
  };
  const across = phrase`(${col} + ${x}) / ${grid.cols} × ${width}${left}`;
  const down = phrase`(${row} + ${y}) / ${grid.rows} × ${height}${top}`;
  const chance = signed(found.classes[found.label - 1]);
  const lines = [
    line(0, "centre x", across, (x1 + x2) / 2, "(column + x) / columns × width: pixels across."),
    line(1, "centre y", down, (y1 + y2) / 2, "(row + y) / rows × height: pixels down."),
    line(2, "width", phrase`(${w})² × ${width}`, x2 - x1, "(√w)² × width, before clipping."),
    line(3, "height", phrase`(${h})² × ${height}`, y2 - y1, "(√h)² × height, before clipping."),
    make("dt", "score"),
    make("dd", phrase`${confidence} × ${chance} → ${classAndScore(found)}`),
  ];
  return make("div.card", slotChip(found.slot), make("dl", lines), make("p", fateOf(found)));
}
