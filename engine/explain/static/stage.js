// The photo, and drawing on it. Boxes and points are in 0..1 of the network's input.

const canvas = byId("stage");
const pen = canvas.getContext("2d");
const photo = new Image();
let view = [0, 0, 1, 1]; // the part of the input that is on the screen
let screenSize = [1, 1]; // in CSS pixels
const tags = []; // the boxes' names, which are drawn last so that no line crosses them

function toScreen(values) {
  const place = (value, axis) => (value - view[axis]) / (view[axis + 2] - view[axis]);
  return values.map((value, i) => place(value, i % 2) * screenSize[i % 2]);
}

function pointOf(event) {
  const { left, top, width, height } = canvas.getBoundingClientRect();
  const shares = [(event.clientX - left) / width, (event.clientY - top) / height];
  return shares.map((share, i) => view[i] + clamp(share, 0, 1) * (view[i + 2] - view[i]));
}

function rectangle(box) {
  const [x1, y1, x2, y2] = toScreen(box);
  return [x1, y1, x2 - x1, y2 - y1];
}

function cellBox(cell) {
  const [row, col] = rowAndCol(grid, cell);
  return [col / grid.cols, row / grid.rows, (col + 1) / grid.cols, (row + 1) / grid.rows];
}

/** Starts a picture: the photo under its grid, enlarged `zoom` times about the chosen cell. */
function drawPhoto(zoom) {
  screenSize = [canvas.clientWidth, canvas.clientHeight];
  [canvas.width, canvas.height] = screenSize.map((side) => Math.round(side * devicePixelRatio));
  pen.scale(devicePixelRatio, devicePixelRatio);
  const centre = centreOf(cellBox(state.cell)).map((v) => clamp(v, 0.5 / zoom, 1 - 0.5 / zoom));
  view = corners([...centre, 1 / zoom, 1 / zoom]);
  pen.drawImage(photo, ...rectangle(photoBox));

  const [, , side] = rectangle(cellBox(0));
  if (side < 8) return; // the lines would hide the photo
  const style = { width: 1, opacity: side < 30 ? 0.35 : 0.9, halo: false };
  for (const x of range(grid.cols)) drawLine([x / grid.cols, 0, x / grid.cols, 1], "#bbb", style);
  for (const y of range(grid.rows)) drawLine([0, y / grid.rows, 1, y / grid.rows], "#bbb", style);
}

/** A dark halo keeps a line of any colour visible on any photo. */
function stroke(colour, { width = 2.5, opacity = 1, dashed = false, halo = true } = {}) {
  pen.save();
  pen.globalAlpha = opacity;
  pen.setLineDash(dashed ? [7, 5] : []);
  if (halo) Object.assign(pen, { strokeStyle: "#0009", lineWidth: width + 2 }).stroke();
  Object.assign(pen, { strokeStyle: colour, lineWidth: width }).stroke();
  pen.restore();
}

function drawLine(ends, colour, style) {
  const [x1, y1, x2, y2] = toScreen(ends);
  pen.beginPath();
  pen.moveTo(x1, y1);
  pen.lineTo(x2, y2);
  stroke(colour, style);
}

function drawBox(box, colour, style = {}) {
  pen.beginPath();
  pen.rect(...rectangle(box));
  stroke(colour, style);
  if (style.text && area(intersection(box, view))) tags.push({ ...style, box, colour });
}

/** Ends a picture: each name over its box, or below. Where two would collide, the later stays. */
function drawTags() {
  pen.font = "600 12px system-ui, sans-serif";
  const taken = [];
  for (const { box, text, colour, below } of tags.splice(0).reverse()) {
    const [left, top, , bottom] = toScreen(box);
    const [width, height] = [pen.measureText(text).width + 8, 17];
    const x = clamp(left, 0, screenSize[0] - width);
    const y = clamp(below ? bottom : top - height, 0, screenSize[1] - height);
    const place = [x, y, x + width, y + height];
    if (taken.some((other) => iou(other, place) > 0.05)) continue;
    taken.push(place);
    Object.assign(pen, { fillStyle: colour }).fillRect(x, y, width, height);
    Object.assign(pen, { fillStyle: "#000" }).fillText(text, x + 4, y + 13);
  }
}

function drawDot(point, colour, radius = 4) {
  pen.beginPath();
  pen.arc(...toScreen(point), radius, 0, 2 * Math.PI);
  stroke(colour, { width: 1 });
  Object.assign(pen, { fillStyle: colour }).fill();
}

function shade(box, colour, opacity) {
  Object.assign(pen, { fillStyle: colour, globalAlpha: opacity }).fillRect(...rectangle(box));
  pen.globalAlpha = 1;
}

const dim = () => shade(view, "#000", 0.45);

/** Dims the photo, and lights each cell by its `valueOf`, from 0 to 1. */
function drawHeat(valueOf, colourOf = () => YELLOW) {
  dim();
  for (const cell of range(grid.rows * grid.cols)) {
    const value = clamp(valueOf(cell), 0, 1);
    if (value > 0.01) shade(cellBox(cell), colourOf(cell), 0.85 * value);
  }
}

const boxesOf = (cell) => grid.boxes.slice(cell * grid.numBoxes, (cell + 1) * grid.numBoxes);

function drawCell(cell) {
  shade(cellBox(cell), WHITE, 0.25);
  drawBox(cellBox(cell), WHITE, { width: 2 });
}

/** A cell and its boxes, each with a dot at its centre. */
function drawCellAndBoxes(cell, styleOf) {
  drawCell(cell);
  for (const found of boxesOf(cell)) {
    const style = { text: `box ${found.slot + 1}`, below: found.slot % 2, ...styleOf(found) };
    drawBox(found.box, slotColour(found.slot), style);
    drawDot(centreOf(found.uncut), slotColour(found.slot));
  }
}
