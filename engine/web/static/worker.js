// Runs the model for page.js in a thread of its own, so that the page never freezes.

import { load } from "./detect.js";

const loading = load(undefined, { onProgress: (bytes, total) => postMessage({ bytes, total }) });
loading.then(
  ({ classes, conf }) => postMessage({ classes, conf }),
  (error) => postMessage({ error: error.message }),
);

onmessage = async ({ data: { picture, conf }, ports: [reply] }) => {
  try {
    const detector = await loading;
    const start = performance.now();
    const found = await detector.detect(picture, { conf });
    reply.postMessage({ found, seconds: (performance.now() - start) / 1000 });
  } catch (error) {
    reply.postMessage({ error: error.message ?? String(error) });
  }
  picture.close();
};
