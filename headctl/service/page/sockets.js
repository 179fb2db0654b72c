// The status and image streams. Both are WebSockets, which leaves every HTTP connection free for Stop.

import { getElement } from "./dom.js";

const STATUS_TIMEOUT_MS = 1500; // the status is sent at 10 Hz
const CONNECT_TIMEOUT_MS = 3000;
const IMAGE_TIMEOUT_MS = 3000;
const RECONNECT_DELAY_MS = 1000;
const VIEWER_LIMIT_CLOSE_CODE = 1013;

function openSocket(path) {
  return new WebSocket(`${location.origin.replace("http", "ws")}/v1/${path}`);
}

// Request each image only after the last is drawn, so a hidden tab or a slow link builds no queue.
function startImageStream() {
  const socket = openSocket("pictures");
  const image = getElement("picture");
  let timeoutTimer;

  function requestImage() {
    clearTimeout(timeoutTimer);
    timeoutTimer = setTimeout(() => socket.close(), IMAGE_TIMEOUT_MS);
    if (socket.readyState === WebSocket.OPEN) socket.send("");
  }

  async function handleImage({ data: jpeg }) {
    clearTimeout(timeoutTimer);
    URL.revokeObjectURL(image.src);
    image.src = URL.createObjectURL(jpeg);
    await image.decode().catch(() => {});
    requestAnimationFrame(requestImage);
  }

  socket.onopen = requestImage;
  socket.onmessage = handleImage;
  return socket;
}

// If the server's token has changed, load "/", which then serves the token form.
async function redirectIfUnauthorised() {
  const response = await fetch("/v1/target").catch(() => null);
  if (response?.status === 401) location.assign("/");
}

// Call `onStatus(status)` for each status. After a disconnect, call `onOffline(viewerLimitMessage)`
// and reconnect. A network failure closes no socket, so a timeout also counts as a disconnect.
export function connectSockets(onStatus, onOffline) {
  const statusSocket = openSocket("events");
  let imageSocket = null;
  let animationFrameId;
  let timeoutTimer = setTimeout(handleDisconnect, CONNECT_TIMEOUT_MS);

  // `closeEvent` is undefined after a timeout.
  function handleDisconnect(closeEvent) {
    clearTimeout(timeoutTimer);
    cancelAnimationFrame(animationFrameId);
    statusSocket.onmessage = null;
    statusSocket.onclose = null;
    statusSocket.close();
    imageSocket?.close();
    onOffline(closeEvent?.code === VIEWER_LIMIT_CLOSE_CODE ? closeEvent.reason : null);
    redirectIfUnauthorised();
    setTimeout(() => connectSockets(onStatus, onOffline), RECONNECT_DELAY_MS);
  }

  function handleMessage({ data: statusJson }) {
    clearTimeout(timeoutTimer);
    timeoutTimer = setTimeout(handleDisconnect, STATUS_TIMEOUT_MS);
    if (!imageSocket || imageSocket.readyState >= WebSocket.CLOSING) imageSocket = startImageStream();
    // Render only the latest status, or a slow browser would accumulate a backlog.
    cancelAnimationFrame(animationFrameId);
    animationFrameId = requestAnimationFrame(() => onStatus(JSON.parse(statusJson)));
  }

  statusSocket.onclose = handleDisconnect;
  statusSocket.onmessage = handleMessage;
}
