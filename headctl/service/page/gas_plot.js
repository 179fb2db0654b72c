// The plot of the neural gas in joint space: pan increases to the right, and tilt upwards.

import { drawPolyline, getColour, resetCanvas } from "./canvas.js";

const MAX_OPACITY = 0.55;
const HALF_OPACITY_STD_PX = 7;
const CELL_RADIUS_PX = 3.5;
const LONGEST_STEP_FRACTION = 1 / 8; // of the canvas height
const STEP_LINE_WIDTH_PX = 1.5;
const POSE_MARKER_RADIUS_PX = 9;
const POSE_MARKER_LINE_WIDTH_PX = 2.5;

function normaliseAngle(angleDeg, [lowDeg, highDeg]) {
  return highDeg > lowDeg ? (angleDeg - lowDeg) / (highDeg - lowDeg) : 0.5;
}

function projectPose({ width, height }, [panDeg, tiltDeg], [panLimitsDeg, tiltLimitsDeg]) {
  return [
    width * normaliseAngle(panDeg, panLimitsDeg),
    height * (1 - normaliseAngle(tiltDeg, tiltLimitsDeg)),
  ];
}

// Draw a heat map of `stepStdsPx` (tilt × pan). A lower standard deviation is more opaque.
function drawUncertaintyMap({ context, width, height }, stepStdsPx) {
  const getTileEdge = (index, length) => Math.round((length * index) / stepStdsPx.length);
  context.fillStyle = getColour("success");
  stepStdsPx.forEach((row, rowIndex) => {
    const top = height - getTileEdge(rowIndex + 1, height);
    const bottom = height - getTileEdge(rowIndex, height);
    row.forEach((stdPx, columnIndex) => {
      const left = getTileEdge(columnIndex, width);
      const right = getTileEdge(columnIndex + 1, width);
      context.globalAlpha = MAX_OPACITY / (1 + (stdPx / HALF_OPACITY_STD_PX) ** 3);
      context.fillRect(left, top, right - left, bottom - top);
    });
  });
  context.globalAlpha = 1;
}

// Draw the edges, and each cell as a dot with a line for its joint step.
function drawCells(surface, { cells, edges, limits_deg: limitsDeg }) {
  const { context, height } = surface;
  const points = cells.map((cell) => projectPose(surface, cell.pose_deg, limitsDeg));
  const longestStepDeg = Math.max(1e-9, ...cells.map((cell) => Math.hypot(...cell.step_deg)));
  const scalePxPerDeg = (height * LONGEST_STEP_FRACTION) / longestStepDeg;
  for (const [startIndex, endIndex] of edges) {
    drawPolyline(context, "border", [points[startIndex], points[endIndex]]);
  }
  cells.forEach(({ step_deg: [panStepDeg, tiltStepDeg] }, index) => {
    const [x, y] = points[index];
    const stepEnd = [x + panStepDeg * scalePxPerDeg, y - tiltStepDeg * scalePxPerDeg];
    drawPolyline(context, "warning", [[x, y], stepEnd], STEP_LINE_WIDTH_PX);
    context.fillStyle = getColour("accent");
    context.beginPath();
    context.arc(x, y, CELL_RADIUS_PX, 0, 2 * Math.PI);
    context.fill();
  });
}

function drawPoseMarker(context, [x, y]) {
  const radius = POSE_MARKER_RADIUS_PX;
  const points = [[x - radius, y], [x + radius, y], null, [x, y - radius], [x, y + radius]];
  drawPolyline(context, "muted", points, POSE_MARKER_LINE_WIDTH_PX);
}

// `gas` is the response of GET /v1/gas, and `pose` is from the status.
export function drawNeuralGas(canvas, gas, pose) {
  const surface = resetCanvas(canvas);
  const { context, height } = surface;
  if (!gas.cells.length) {
    context.fillText("The cells appear once the first probes are done.", 12, height / 2);
    return;
  }
  drawUncertaintyMap(surface, gas.doubt_px);
  drawCells(surface, gas);
  drawPoseMarker(context, projectPose(surface, [pose.pan_deg, pose.tilt_deg], gas.limits_deg));
}
