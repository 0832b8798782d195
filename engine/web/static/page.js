// The page: a photo or the camera goes to worker.js, and its boxes are drawn.
// It is no module, since a browser would refuse one from file:// before it could say so.

const $ = (selector) => document.querySelector(selector);
const slider = $("#conf");
const CAMERA_FAULTS = {
  NotAllowedError: "The camera was refused. Allow it in this site's settings, beside the address, and try again.",
  NotFoundError: "No camera was found. Choose a photo instead.",
  NotReadableError: "The camera could not be started. Another program may be using it.",
};
const NO_WORKER = `worker.js or detect.js could not be started. The host must serve them as JavaScript, and a
  Content Security Policy must allow: worker-src 'self' blob:`;

let worker;
let result = null; // { found, seconds } of the picture on show, down to the slider's least score
let stream = null; // the camera's
let turn = 0; // counts the photos and cameras, so that a late answer for an earlier one is dropped

function showError(text) {
  $("#error").textContent = text;
  $("#error").hidden = !text;
}

/** Nothing works without the model. */
function giveUp(text) {
  nextTurn();
  $("main").hidden = $("#loading").hidden = true;
  showError(text);
}

function onLoading({ data: { error, classes, conf, bytes, total } }) {
  if (error) return giveUp(error);
  if (classes) {
    $("#loading").hidden = true;
    $("#classes").textContent = `It knows: ${classes.join(", ")}.`;
    Object.assign(slider, { min: Math.min(slider.min, conf), value: conf, disabled: false });
    drawBoxes();
  } else if (bytes < total) {
    const [done, all] = [bytes, total].map((value) => (value / 1e6).toFixed(1));
    $("#loading span").textContent = `Loading the model: ${done} of ${all} MB`;
    $("progress").value = bytes / total;
  } else {
    $("#loading span").textContent = "Starting the model…";
    $("progress").removeAttribute("value");
  }
}

/** Stops the camera and the worker's picture. Gives a function that says whether this turn still lasts. */
function nextTurn() {
  worker?.postMessage({});
  stream?.getTracks().forEach((track) => track.stop());
  setStream(null);
  showError("");
  $("#summary").textContent = ""; // nothing is awaited any more
  drawBoxes();
  const mine = ++turn;
  return () => mine === turn;
}

function setStream(value) {
  stream = value;
  $("#camera").textContent = stream ? "Stop the camera" : "Use the camera";
  $("main").classList.toggle("live", Boolean(stream));
  $("#summary").ariaLive = stream ? "off" : "polite"; // or a screen reader would read every frame
}

function detect(picture) {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage({ picture, conf: Number(slider.min) }, [port2]);
  return new Promise((resolve) => (port1.onmessage = ({ data }) => resolve(data))).finally(() => port1.close());
}

async function openPhoto(file) {
  if (!file || $("main").hidden) return;
  const lasts = nextTurn();
  const picture = await import("./detect.js").then(({ bitmapOf }) => bitmapOf(file)).catch((error) => error);
  if (!lasts()) return;
  if (picture instanceof RangeError) return showError(`${file.name}: ${picture.message}`);
  if (picture instanceof Error) return showError(`${file.name} is not an image that this browser can read. Try a JPEG or PNG.`);
  show(picture, null);
  const answer = await detect(picture);
  if (lasts()) show(picture, answer);
  picture.close();
}

async function toggleCamera() {
  const wasOn = stream;
  const lasts = nextTurn();
  if (wasOn) return;
  if (!navigator.mediaDevices) return showError("A browser gives the camera only to pages on https:// or localhost.");
  try {
    const given = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment" } });
    if (!lasts()) return given.getTracks().forEach((track) => track.stop());
    setStream(given);
    $("#summary").textContent = "Waiting for the camera…";
    const video = Object.assign(document.createElement("video"), { srcObject: given, muted: true, playsInline: true });
    await video.play();
    while (lasts()) {
      if (!given.active) throw new Error("it was disconnected");
      const frame = await createImageBitmap(video);
      const answer = await detect(frame);
      if (lasts()) show(frame, answer); // this frame and not the newest, so that the boxes fit
      frame.close();
      await new Promise(requestAnimationFrame); // which waits while the tab is hidden
    }
  } catch (error) {
    if (!lasts()) return;
    nextTurn();
    showError(CAMERA_FAULTS[error.name] ?? `The camera failed: ${error.message}.`);
  }
}

/** `answer` is the worker's, or null while it is awaited. */
function show(picture, answer) {
  const { width, height } = picture;
  const scale = Math.min(1, 2048 / Math.max(width, height)); // phones limit a canvas's area
  const canvas = Object.assign($("canvas"), { width: Math.ceil(width * scale), height: Math.ceil(height * scale) });
  canvas.getContext("2d").drawImage(picture, 0, 0, canvas.width, canvas.height);
  $("figure").style.setProperty("--aspect", width / height);
  $("figure").hidden = false;
  $("#empty").hidden = true;
  $("#summary").textContent = answer ? "" : "Looking…";
  if (answer?.error) {
    nextTurn();
    showError(`The model failed on this picture: ${answer.error}`);
  }
  result = answer?.found && { ...answer, width, height };
  drawBoxes();
}

function drawBoxes() {
  if (!slider.disabled) $("output").value = slider.valueAsNumber.toFixed(2);
  const kept = result?.found.filter(({ score }) => score > slider.valueAsNumber) ?? [];
  $("#boxes").replaceChildren(...kept.map(boxElement).reverse()); // the best on top
  if (!result) return;
  const counts = new Map();
  for (const { label } of kept) counts.set(label, (counts.get(label) ?? 0) + 1);
  const text = [...counts].map(([label, count]) => `${label} × ${count}`).join(", ");
  $("#summary").textContent = `${text || "Nothing over the threshold"} (${result.seconds.toFixed(2)} s)`;
}

function boxElement({ label, id, score, box }) {
  const [x1, y1, x2, y2] = box.map((value, side) => (100 * value) / (side % 2 ? result.height : result.width));
  const element = document.createElement("div");
  element.style.inset = `${y1}% ${100 - x2}% ${100 - y2}% ${x1}%`;
  element.style.setProperty("--colour", `hsl(${0.7 + id * 0.618034}turn 100% 70%)`); // predict.py's hues
  // A caption stays inside the picture.
  element.classList.toggle("high", (y1 / 100) * $("figure").clientHeight < 18);
  element.classList.toggle("right", x1 > 70);
  element.appendChild(document.createElement("span")).textContent = `${label} ${score.toFixed(2)}`;
  return element;
}

function start() {
  $("main").hidden = $("#loading").hidden = false;
  worker = new Worker("worker.js", { type: "module" });
  worker.onmessage = onLoading;
  worker.onerror = () => giveUp(NO_WORKER);
  slider.oninput = drawBoxes;
  $("#camera").onclick = toggleCamera;
  $("#choose").onclick = () => $("#file").click();
  $("#file").onchange = ({ target }) => {
    openPhoto(target.files[0]);
    target.value = ""; // so that the same file can be chosen again
  };
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    if (event.dataTransfer.files.length) openPhoto(event.dataTransfer.files[0]);
    else if (!$("main").hidden) showError("That is not a file. Save the photo first, and then drop it here.");
  };
}

if (location.protocol === "file:") {
  giveUp("A browser can't load the model from file://. In this folder, run “python -m http.server --bind 127.0.0.1”, and open http://localhost:8000.");
} else {
  start();
}
