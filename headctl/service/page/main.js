// The entry point: renders the status, and attaches the controls' event handlers.

import { resetClockOffsets, sendRequest, sendStop } from "./api.js";
import { getElement, setListItems, setText } from "./dom.js";
import { formatRmsErrors, setBaselineErrors, updateErrorPlot } from "./error_plot.js";
import { drawNeuralGas } from "./gas_plot.js";
import { updateRewardPlot, updateSampleCountPlot } from "./learning_plot.js";
import { attachPointerHandlers } from "./pointer.js";
import { renderPresets } from "./presets.js";
import { renderSettings } from "./settings.js";
import { connectSockets } from "./sockets.js";
import { renderTarget } from "./target.js";

const JOG_STEP_FRACTION = 0.12; // of the image size
const JOINT_STEP_DEG = 3;
const KEY_REPEAT_INTERVAL_MS = 200;
const BASELINE_POLL_INTERVAL_MS = 500;
const GAS_POLL_INTERVAL_MS = 1000;
const STALE_STATUS_WINDOW_MS = 300; // a status from before a change may still be in transit
const DIRECTION_BY_KEY = { ArrowUp: [0, -1], ArrowDown: [0, 1], ArrowLeft: [-1, 0], ArrowRight: [1, 0] };
const MOTION_BUTTON_SELECTOR = "#jog button, #joints button, #learn, #learn-target, #practise";

let latestStatus = null; // null while offline
let pendingSceneUpdateCount = 0;
let lastJogKeyTimeMs = -Infinity;
let targetPauseTimeMs = null; // null unless this page has paused the simulated target for learning

function renderMode(mode, reason) {
  setText("mode", mode);
  setText("reason", reason);
  getElement("mode").className = mode === "full" ? "offline" : mode;
}

function renderScene(scene) {
  getElement("sim").hidden = !scene;
  getElement("baseline").hidden = !scene;
  if (!scene || pendingSceneUpdateCount) return;
  for (const [name, isChecked] of Object.entries(scene)) {
    getElement("sim").elements[name].checked = isChecked;
  }
}

function renderReadouts({ progress, error_px: errorPx, pose, fps, learned }) {
  getElement("progress").value = progress;
  setText("tracking-error", errorPx === null ? "no target in view" : `${errorPx.toFixed(1)} px`);
  setText("pose", `pan ${pose.pan_deg.toFixed(1)}°, tilt ${pose.tilt_deg.toFixed(1)}°, ${fps.toFixed(0)} fps`);
  setListItems("model-summary", learned?.words ?? ["Nothing yet."]);
}

function renderLearning({ mean_reward_px: meanRewardPx, gas_sample_count: sampleCount }) {
  setText("mean-reward", meanRewardPx === null ? "none yet" : `${meanRewardPx.toFixed(1).replace("-", "−")} px`);
  setText("sample-count", String(sampleCount));
  updateRewardPlot(getElement("reward-plot"), meanRewardPx);
  updateSampleCountPlot(getElement("sample-count-plot"), sampleCount);
}

function renderControls(status) {
  const zoneCount = status.settings.ignore_zones_deg.length;
  const isStopped = status.mode === "stopped";
  getElement("zones").hidden = zoneCount === 0;
  setText("zone-count", `Ignored zones, outlined in red: ${zoneCount}`);
  getElement("pick").hidden = status.picked_id === null;
  setText("picked", `Picked: ${status.picked_id}`);
  getElement("joints").hidden = status.is_model_valid;
  getElement("target-learning").hidden = status.is_ptz;
  if (isStopped) getElement("stop-failure").hidden = true;
  for (const button of document.querySelectorAll(MOTION_BUTTON_SELECTOR)) button.disabled = isStopped;
}

function handleStatus(status) {
  if (status.target !== latestStatus?.target) renderTarget(status.target);
  latestStatus = status;
  renderMode(status.mode, [status.reason, ...status.warnings].join("; "));
  renderScene(status.scene);
  renderPresets(status.presets);
  renderReadouts(status);
  renderLearning(status);
  renderSettings(status);
  renderControls(status);
  updateErrorPlot(getElement("plot"), status.error_px);
  resumeTargetAfterLearning(status);
}

// `viewerLimitMessage` is null unless the server rejected the connection at its viewer limit.
function handleOffline(viewerLimitMessage) {
  latestStatus = null;
  resetClockOffsets();
  if (viewerLimitMessage) renderMode("full", viewerLimitMessage);
  else renderMode("offline", "headctl does not answer; trying again");
}

async function pollBaseline() {
  if (!latestStatus?.simulated || document.hidden) return;
  const errors = await sendRequest("GET", "sim/pid");
  if (!errors) return;
  setBaselineErrors(errors);
  setText("rms-errors", formatRmsErrors());
}

async function pollNeuralGas() {
  if (!latestStatus || document.hidden) return;
  const gas = await sendRequest("GET", "gas");
  if (!gas) return;
  if (latestStatus) drawNeuralGas(getElement("gas"), gas, latestStatus.pose);
  setText(
    "gas-note",
    "Pan runs across and tilt up, and + is the head. Green fills in where it has learned to centre " +
      "a target in one step. Each dot is a cell of the neural gas, and its amber line is the step " +
      "that it commands.",
  );
}

// The direction is in the image. The server's head model maps it to the joints, on any mounting.
function sendJog([right, down]) {
  sendRequest("POST", "jog", { right: JOG_STEP_FRACTION * right, down: JOG_STEP_FRACTION * down });
}

async function startPractice() {
  if (latestStatus?.simulated) await sendRequest("PATCH", "sim", { moving: false });
  sendRequest("POST", "practise");
}

// Learning needs a stationary target, so a moving simulated target is paused until it ends.
async function startTargetLearning() {
  const shouldPause = latestStatus?.scene?.moving;
  if (shouldPause) await sendRequest("PATCH", "sim", { moving: false });
  await sendRequest("POST", "learn", { source: "target" });
  if (shouldPause) targetPauseTimeMs = performance.now();
}

// `progress` is also 1 once a refusal, failure or cancellation has left the previous model in use.
function resumeTargetAfterLearning({ progress }) {
  if (targetPauseTimeMs === null || progress < 1) return;
  if (performance.now() - targetPauseTimeMs < STALE_STATUS_WINDOW_MS) return;
  targetPauseTimeMs = null;
  sendRequest("PATCH", "sim", { moving: true });
}

async function handleSceneChange({ target: checkbox }) {
  if (checkbox.name === "moving") targetPauseTimeMs = null;
  pendingSceneUpdateCount++;
  await sendRequest("PATCH", "sim", { [checkbox.name]: checkbox.checked });
  setTimeout(() => pendingSceneUpdateCount--, STALE_STATUS_WINDOW_MS);
}

function handleKeyDown(event) {
  if (event.key === "Escape") {
    sendStop();
    return;
  }
  if (!(event.key in DIRECTION_BY_KEY) || event.altKey) return;
  if (event.target.closest("input:not([type=checkbox]), select")) return; // these use the arrow keys
  event.preventDefault();
  if (event.repeat && event.timeStamp - lastJogKeyTimeMs < KEY_REPEAT_INTERVAL_MS) return;
  lastJogKeyTimeMs = event.timeStamp;
  sendJog(DIRECTION_BY_KEY[event.key]);
}

function attachControlHandlers() {
  getElement("stop").onclick = sendStop;
  for (const route of ["track", "home", "learn"]) {
    getElement(route).onclick = () => sendRequest("POST", route);
  }
  getElement("practise").onclick = startPractice;
  getElement("learn-target").onclick = startTargetLearning;
  for (const button of document.querySelectorAll("[data-direction]")) {
    button.onclick = () => sendJog(button.dataset.direction.split(",").map(Number));
  }
  for (const button of getElement("joints").querySelectorAll("button")) {
    const body = { [button.name]: JOINT_STEP_DEG * button.value, relative: true };
    button.onclick = () => sendRequest("POST", "move", body);
  }
  getElement("cancel-pick").onclick = () => sendRequest("DELETE", "pick");
  getElement("clear-zones").onclick = () => sendRequest("DELETE", "zones");
  getElement("sim").onchange = handleSceneChange;
  document.onkeydown = handleKeyDown;
}

attachControlHandlers();
attachPointerHandlers(() => latestStatus);
setInterval(pollBaseline, BASELINE_POLL_INTERVAL_MS);
setInterval(pollNeuralGas, GAS_POLL_INTERVAL_MS);
connectSockets(handleStatus, handleOffline);
