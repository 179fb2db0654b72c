// The REST client.

import { getElement, showError } from "./dom.js";

const COMMAND_TIMEOUT_MS = 3000; // for GET and POST
const UPDATE_TIMEOUT_MS = 120_000; // for other methods: a new target may have to download its model
const STOP_TIMEOUT_MS = 1500;
const CLOCK_SAMPLE_COUNT = 5;

// The server's clock minus the browser's, from each recent response. Latency makes a sample too
// large, so the minimum is used.
let clockOffsetsS = [];

export function resetClockOffsets() {
  clockOffsetsS = [];
}

// Send X-Issued-At, so that the server can reject a command that is late or predates the last Stop.
async function fetchWithIssueTime(path, options) {
  const sendTimeS = performance.now() / 1000;
  const headers = {};
  if (clockOffsetsS.length) headers["X-Issued-At"] = sendTimeS + Math.min(...clockOffsetsS);
  const response = await fetch(`/v1/${path}`, { ...options, headers });
  const serverTimeS = response.headers.get("X-Clock");
  if (serverTimeS) {
    clockOffsetsS = [...clockOffsetsS, serverTimeS - sendTimeS].slice(-CLOCK_SAMPLE_COUNT);
  }
  return response;
}

// Return the response's JSON. On failure, pass a message to `onError` and return null; a GET that
// gets no response is not reported. While offline nothing is sent, so no command takes effect late.
export async function sendRequest(method, path, body, onError = showError) {
  if (getElement("mode").className !== "offline") {
    const timeoutMs = ["GET", "POST"].includes(method) ? COMMAND_TIMEOUT_MS : UPDATE_TIMEOUT_MS;
    try {
      const response = await fetchWithIssueTime(path, {
        method,
        body: body && JSON.stringify(body),
        signal: AbortSignal.timeout(timeoutMs),
      });
      const responseBody = await response.json();
      if (response.ok) return responseBody;
      onError(responseBody.detail);
      return null;
    } catch {
      // A timeout or a network error is handled below, as when offline.
    }
  }
  if (method !== "GET") onError("headctl does not answer.");
  return null;
}

// Send a Stop, even while offline. The failure notice stays visible until the head is stopped.
export async function sendStop() {
  const request = fetch("/v1/stop", { method: "POST", signal: AbortSignal.timeout(STOP_TIMEOUT_MS) });
  const response = await request.catch(() => null);
  getElement("stop-failure").hidden = Boolean(response?.ok);
}
