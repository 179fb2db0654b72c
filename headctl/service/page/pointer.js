// Clicks and drags on the image. Points and boxes are fractions of its width and height.

import { sendRequest } from "./api.js";
import { getElement, setText } from "./dom.js";

const MIN_DRAG_DISTANCE = 0.015; // a shorter movement is a click
const HIT_MARGIN = 0.015; // the image is slightly older than the status
const MAX_TARGET_OFFSET = 0.5; // the limit of `drag` in PATCH /v1/sim
const BOX_TOOLS = ["select", "ignore"];

const image = getElement("picture");
const selectionBox = getElement("box");
let getStatus;
let activeTool;
// From pointerdown to pointerup: { startPoint, lastSentPoint, candidate, isDrag }.
let gesture = null;
let isDragRequestPending = false;

function clampValue(value, low, high) {
  return Math.min(Math.max(value, low), high);
}

function getEventPoint(event) {
  const { left, top, width, height } = image.getBoundingClientRect();
  return {
    x: clampValue((event.clientX - left) / width, 0, 1),
    y: clampValue((event.clientY - top) / height, 0, 1),
  };
}

// Return [left, top, width, height] of the box with these opposite corners.
function computeBox(start, end) {
  return [
    Math.min(end.x, start.x),
    Math.min(end.y, start.y),
    Math.abs(end.x - start.x),
    Math.abs(end.y - start.y),
  ];
}

function isPointInBox({ x, y }, [left, top, width, height]) {
  return (
    Math.abs(x - left - width / 2) < width / 2 + HIT_MARGIN &&
    Math.abs(y - top - height / 2) < height / 2 + HIT_MARGIN
  );
}

// Return the smallest candidate whose box contains `point`, or undefined.
function findCandidate(point, candidates = []) {
  const getArea = ({ box: [, , width, height] }) => width * height;
  return candidates
    .filter((candidate) => isPointInBox(point, candidate.box))
    .sort((first, second) => getArea(first) - getArea(second))[0];
}

function renderSelectionBox(box) {
  const [left, top, width, height] = box.map((fraction) => `${100 * fraction}%`);
  Object.assign(selectionBox.style, { left, top, width, height });
  selectionBox.hidden = false;
}

// A touch drag scrolls the page instead.
function canDragTarget(event) {
  return getStatus()?.simulated && event.pointerType !== "touch";
}

// Move the simulated target by the pointer's displacement since the last request.
async function dragTarget(point) {
  const offsets = [point.x - gesture.lastSentPoint.x, point.y - gesture.lastSentPoint.y];
  const drag = offsets.map((offset) => clampValue(offset, -MAX_TARGET_OFFSET, MAX_TARGET_OFFSET));
  gesture.lastSentPoint = point;
  isDragRequestPending = true;
  await sendRequest("PATCH", "sim", { drag });
  isDragRequestPending = false;
}

// Send a request that selects a target. If it succeeds in `manual` mode, resume tracking.
async function sendSelection(method, path, body) {
  const response = await sendRequest(method, path, body);
  if (response && getStatus()?.mode === "manual") sendRequest("POST", "track");
}

function handleClick(point) {
  if (activeTool === "color") sendSelection("PUT", "target", { target: "color", point });
  else if (gesture.candidate) sendSelection("POST", "pick", { id: gesture.candidate.id });
  else if (activeTool === "pick") sendSelection("POST", "pick", point);
  else sendRequest("POST", "look", point);
}

function endGesture() {
  gesture = null;
  selectionBox.hidden = true;
}

function handlePointerDown(event) {
  if (event.button !== 0 || event.ctrlKey || !event.isPrimary) {
    endGesture();
    return;
  }
  image.setPointerCapture(event.pointerId);
  const point = getEventPoint(event);
  const candidate = findCandidate(point, getStatus()?.candidates);
  gesture = { startPoint: point, lastSentPoint: point, candidate, isDrag: false };
}

function handlePointerMove(event) {
  if (!gesture) return;
  const { startPoint } = gesture;
  const point = getEventPoint(event);
  gesture.isDrag ||= Math.hypot(point.x - startPoint.x, point.y - startPoint.y) > MIN_DRAG_DISTANCE;
  if (!gesture.isDrag) return;
  if (BOX_TOOLS.includes(activeTool)) renderSelectionBox(computeBox(startPoint, point));
  else if (canDragTarget(event) && !isDragRequestPending) dragTarget(point);
}

function handlePointerUp(event) {
  if (!gesture) return;
  const point = getEventPoint(event);
  const box = computeBox(gesture.startPoint, point);
  if (activeTool === "select") sendSelection("PUT", "target", { target: "select", box });
  else if (activeTool === "ignore") sendRequest("POST", "zones", { box });
  else if (!gesture.isDrag) handleClick(point);
  else if (canDragTarget(event)) dragTarget(point);
  endGesture();
}

export function selectTool(toolName) {
  activeTool = toolName;
  for (const button of getElement("tools").children) {
    const isActive = button.value === toolName;
    button.setAttribute("aria-pressed", isActive);
    if (isActive) setText("hint", button.dataset.hint);
  }
}

// `getLatestStatus` returns the latest status, or null while offline.
export function attachPointerHandlers(getLatestStatus) {
  getStatus = getLatestStatus;
  selectTool("look");
  getElement("tools").onclick = ({ target: button }) => {
    if (button.value) selectTool(button.value);
  };
  image.onpointerdown = handlePointerDown;
  image.onpointermove = handlePointerMove;
  image.onpointerup = handlePointerUp;
  image.onpointercancel = endGesture;
  image.oncontextmenu = endGesture;
}
