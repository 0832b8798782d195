// The true boxes of part 2, which the reader draws, moves, resizes and deletes.

const GRIP = 16; // CSS pixels around a handle, enough for a finger
const LEAST = 0.005; // a drawn box's side

const truthName = (truth) => `${state.truths.indexOf(truth) + 1}. ${className(truth.label)}`;
const cellOf = (truth) => locate(grid, truth.box).cell;
const cornersOf = ([x1, y1, x2, y2]) => [[x1, y1], [x2, y1], [x1, y2], [x2, y2]];
const choose = (truth) => update({ chosen: truth, cell: cellOf(truth) });

/** A box about the chosen cell, three cells wide and high if there is room. */
function addTruth() {
  const centre = centreOf(cellBox(state.cell));
  const room = centre.map((value) => 2 * Math.min(value, 1 - value));
  const size = [Math.min(3 / grid.cols, room[0]), Math.min(3 / grid.rows, room[1])];
  state.truths.push({ box: corners([...centre, ...size]), label: boxesOf(state.cell)[0].label });
  return state.truths.at(-1);
}

function removeTruth(truth) {
  update({ truths: state.truths.filter((other) => other !== truth), chosen: null });
}

function stretchTruth(truth, a, b) {
  const low = [0, 1].map((i) => clamp(Math.min(a[i], b[i]), photoBox[i], photoBox[i + 2] - LEAST));
  const high = [0, 1].map((i) => clamp(Math.max(a[i], b[i]), low[i] + LEAST, photoBox[i + 2]));
  truth.box = [...low, ...high];
  return truth;
}

/** Moves it by `shift` from `box`, as far as the photo's edge. */
function moveTruth(truth, shift, box = truth.box) {
  const by = shift.map((v, i) => clamp(v, photoBox[i] - box[i], photoBox[i + 2] - box[i + 2]));
  truth.box = box.map((value, i) => value + by[i % 2]);
  choose(truth);
}

/** A drag has begun at `start`. Returns what to do with each point that it reaches. */
function grab(start) {
  const distance = (point) => Math.hypot(...rectangle([...start, ...point]).slice(2));
  const grips = state.truths.map((truth) => ({ truth, point: centreOf(truth.box) }));
  const ends = state.chosen ? cornersOf(state.chosen.box) : [];
  grips.push(...ends.map((point, i) => ({ truth: state.chosen, point, opposite: ends[3 - i] })));
  const grip = bestOf(grips, ({ point }) => -distance(point));
  if (!grip || distance(grip.point) > GRIP) {
    let drawn; // only once the drag is too long to be a tap
    return (point) => {
      if (!drawn && distance(point) <= GRIP / 2) return;
      stretchTruth((drawn ??= addTruth()), start, point);
      drawn.label = boxesOf(cellOf(drawn))[0].label; // the likeliest class at its centre
      choose(drawn);
    };
  }
  const [{ truth, opposite }, { box }] = [grip, grip.truth];
  choose(truth);
  if (opposite) return (point) => choose(stretchTruth(truth, opposite, point));
  return ([x, y]) => moveTruth(truth, [x - start[0], y - start[1]], box);
}

function drawTruths(target) {
  const others = state.truths.filter((truth) => truth !== state.chosen);
  for (const truth of state.chosen ? [...others, state.chosen] : others) {
    const isUsed = target.owners.get(cellOf(truth)) === truth;
    const unused = truth.difficult ? [WHITE, ", difficult"] : [RED, ", lost"];
    const [colour, note] = isUsed ? [GREEN, ""] : unused;
    drawBox(truth.box, colour, { text: truthName(truth) + note, dashed: !isUsed });
    drawDot(centreOf(truth.box), colour, 6);
  }
  if (state.chosen) for (const point of cornersOf(state.chosen.box)) drawDot(point, WHITE, 5);
}

/** A row for each true box. Rows are kept, since a new menu would forget what was typed in it. */
function listTruths(target) {
  const list = byId("truths");
  while (list.children.length > state.truths.length) list.lastChild.remove();
  state.truths.forEach((truth, index) => {
    const row = list.children[index] ?? list.appendChild(truthRow(index));
    const [menu, place, , note] = row.children;
    const owner = target.owners.get(cellOf(truth));
    row.className = truth === state.chosen ? "chosen" : "";
    if (Number(menu.value) !== truth.label) menu.value = truth.label;
    place.textContent = cellName(cellOf(truth));
    note.hidden = owner === truth;
    note.className = truth.difficult ? "" : "bad";
    note.textContent = note.hidden ? "" : whyUnused(truth, owner);
  });
}

function whyUnused(truth, owner) {
  if (truth.difficult) return "Marked difficult, so it is not in the target.";
  return `Lost: a cell holds one object, and the later one, “${truthName(owner)}”, takes it.
    Training shuffles their order.`;
}

function truthRow(index) {
  const truth = () => state.truths[index];
  const onchange = (event) => choose(Object.assign(truth(), { label: Number(event.target.value) }));
  const options = data.classes.map((name, k) => new Option(name, k + 1));
  const menu = make("select", { id: `class-${index}`, ariaLabel: "class", onchange }, options);
  const remove = make("button", { onclick: () => removeTruth(truth()) }, "Delete");
  return make("li", `${index + 1}.`, menu, link("", () => choose(truth())), remove, make("small"));
}

const revealChosen = () => document.querySelector("#truths .chosen")?.scrollIntoView({ block: "nearest" });
