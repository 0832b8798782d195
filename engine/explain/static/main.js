// Puts the page together: unpacks the output, listens to the reader, and shows the open part.

const PARTS = { cell: cellPart, loss: data.noLoss ? null : lossPart, detections: detectionsPart };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };
const isEditing = () => PARTS[state.part] === lossPart;
const each = (selector, action) => document.querySelectorAll(selector).forEach(action);

/** Every change goes through here. */
function update(changes) {
  if (changes.part && changes.part !== state.part) scrollTo(0, 0);
  Object.assign(state, "cell" in changes && { pointed: null }, changes);
  each("[data-part]", (tab) => {
    tab.ariaPressed = tab.dataset.part === state.part;
    byId(tab.dataset.part).hidden = tab.dataset.part !== state.part;
  });
  each("[data-state]", (input) => {
    const value = state[input.dataset.state];
    input[input.type === "checkbox" ? "checked" : "value"] = value;
    if (input.type === "range") input.nextElementSibling.value = short(value);
  });
  canvas.classList.toggle("editing", isEditing());
  byId("zoom").hidden = state.part === "loss" || Math.max(grid.rows, grid.cols) <= 14;
  PARTS[state.part]?.render();
  showHint(null);
}

function showHint(hint) {
  const part = PARTS[state.part];
  const pointed = state.pointed === null ? null : part?.about?.(state.pointed);
  byId("hint").textContent = hint?.text ?? pointed ?? part?.help ?? "";
  byId("hint").classList.toggle("quiet", !hint && !pointed);
  state.hint = hint;
  drawStage();
}

function drawStage() {
  drawPhoto(state.part === "loss" ? 1 : state.zoom); // a view that moved would spoil a drag
  if (state.hint?.draw) state.hint.draw();
  else PARTS[state.part]?.draw();
  drawTags();
}

function goToCell(row, col) {
  const inside = (value, length) => clamp(Math.round(value) || 0, 0, length - 1);
  update({ cell: inside(row, grid.rows) * grid.cols + inside(col, grid.cols) });
}

function listenToPointer() {
  const cellAt = (event) => locate(grid, [...pointOf(event), ...pointOf(event)]).cell;
  let drag = null;
  canvas.onpointerdown = (event) => {
    if (event.button) return;
    const start = pointOf(event);
    update({ cell: cellAt(event), pointed: cellAt(event) });
    drag = isEditing() && grab(start);
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    // While a true box's loss is on show, only a click leaves it.
    const isHeld = isEditing() && state.chosen && cellOf(state.chosen) === state.cell;
    if (drag) drag(pointOf(event));
    else if (event.pointerType === "mouse" && !isHeld && cellAt(event) !== state.pointed) {
      update({ pointed: cellAt(event) });
    }
  };
  canvas.onpointerup = canvas.onpointercancel = () => {
    if (drag && state.pointed === null) revealChosen(); // a plain click leaves a cell pointed at
    drag = null;
  };
  canvas.onpointerleave = (event) => event.pointerType === "mouse" && update({ pointed: null });
}

function onKey(event) {
  const isForOthers = event.altKey || event.ctrlKey || event.metaKey;
  if (isForOthers || event.target.matches("input, select")) return;
  const [arrow, truth] = [ARROWS[event.key], isEditing() && state.chosen];
  const [row, col] = rowAndCol(grid, shownCell());
  if (truth && ["Delete", "Backspace"].includes(event.key)) removeTruth(truth);
  else if (!arrow) return;
  else if (truth && event.shiftKey) moveTruth(truth, [arrow[0] / 100, arrow[1] / 100]);
  else goToCell(row + arrow[1], col + arrow[0]);
  event.preventDefault();
}

function listenToControls() {
  each("[data-part]", (tab) => (tab.onclick = () => update({ part: tab.dataset.part })));
  each("[data-state]", (input) => {
    const value = () => (input.type === "checkbox" ? input.checked : Number(input.value));
    input.oninput = () => update({ [input.dataset.state]: value() });
  });
  byId("row").onchange = byId("col").onchange = () =>
    goToCell(byId("row").value, byId("col").value);
  byId("add").onclick = () => {
    choose(addTruth());
    revealChosen();
  };
  byId("step").oninput = (event) => goToStep(Number(event.target.value));
  byId("back").onclick = () => goToStep(currentStep() - 1);
  byId("next").onclick = () => goToStep((currentStep() + 1) % (outcome().kept.length + 2));
}

/** Undoes `packed` of page.py. */
async function unpack(text) {
  const deflated = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const [bytes, cells] = [new Uint8Array(planes.length), grid.rows * grid.cols];
  let next = 0;
  for (let byte = 0; byte < 4; byte++) {
    for (let channel = 0; channel < grid.depth; channel++) {
      for (let cell = 0; cell < cells; cell++) {
        bytes[4 * (cell * grid.depth + channel) + byte] = planes[next++];
      }
    }
  }
  return new Float32Array(bytes.buffer);
}

/** Fills in what depends on the model and the photo, and not on the reader. */
function introduce() {
  const facts = {
    ...data,
    ...grid,
    shape: data.shape.join("×"),
    numClasses: data.classes.length,
    allBoxes: whole(grid.boxes.length),
    lowestConf: short(data.lowestConf),
  };
  each("[data-fact]", (node) => (node.textContent = facts[node.dataset.fact]));
  document.title = `${data.name}, as YOLO sees it`;
  document.body.style.setProperty("--aspect", extent[0] / extent[1]);
  byId("with-loss").hidden = Boolean(data.noLoss);
  byId("without-loss").hidden = !data.noLoss;
  byId("meaning").hidden = !data.cellMeaning;
  const own = Object.entries(data.classConf).map(([k, conf]) => `${className(k)} ${short(conf)}`);
  fill("class-conf", own.length > 0 && `These keep their own from --conf: ${own.join(", ")}.`);
  byId("rounded").hidden = !data.lowestConf;
  byId("conf").min = Math.ceil(data.lowestConf * 1000) / 1000;
  each("[data-state^=lambda]", (input) => {
    input.max = Math.max(input.max, data[input.dataset.state]);
  });
}

async function start() {
  photo.src = data.photo;
  [grid.values] = await Promise.all([unpack(data.output), photo.decode()]);
  grid.boxes = scoreBoxes(grid);
  grid.ranked = grid.boxes.toSorted((a, b) => b.score - a.score);
  introduce();
  listenToPointer();
  document.onkeydown = onKey;
  listenToControls();
  new ResizeObserver(drawStage).observe(canvas);
  byId("page").hidden = false;
  update({ cell: grid.ranked[0].cell });
}

start();
