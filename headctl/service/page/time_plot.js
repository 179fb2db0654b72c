// A scrolling line plot against time. A series is a list of { timeS, value }, oldest first, in which
// a null value is a gap in the line.

import { drawPolyline, resetCanvas } from "./canvas.js";

const MAX_SAMPLE_GAP_S = 2; // a longer gap means that the tab was hidden or offline
const MIN_AXIS_LIMIT = 10;
const MARGIN_PX = 3;
const SERIES_LINE_WIDTH_PX = 1.5;

// Append `value` to `series`, and drop the samples that are older than `windowS`.
export function appendSample(series, nowS, value, windowS) {
  if (series.length && nowS - series.at(-1).timeS > MAX_SAMPLE_GAP_S) {
    series.push({ timeS: nowS, value: null });
  }
  series.push({ timeS: nowS, value });
  while (series[0].timeS < nowS - windowS) series.shift();
}

// Return `MIN_AXIS_LIMIT` times the smallest power of 2 that covers the magnitude of each sample.
export function computeAxisLimit(samples) {
  const maxMagnitude = Math.max(MIN_AXIS_LIMIT, ...samples.map(({ value }) => Math.abs(value)));
  return MIN_AXIS_LIMIT * 2 ** Math.ceil(Math.log2(maxMagnitude / MIN_AXIS_LIMIT));
}

// The vertical axis runs from `minValue` to `maxValue`, which `rangeLabel` describes.
// `seriesByColour` is keyed by colour name, in drawing order.
export function drawTimePlot(canvas, { nowS, windowS, minValue, maxValue, rangeLabel, seriesByColour }) {
  const { context, width, height } = resetCanvas(canvas);
  const computeX = (timeS) => width * (1 - (nowS - timeS) / windowS);
  const computeY = (value) => MARGIN_PX + ((maxValue - value) / (maxValue - minValue)) * (height - 2 * MARGIN_PX);
  const computePoint = ({ timeS, value }) => (value === null ? null : [computeX(timeS), computeY(value)]);
  drawPolyline(context, "border", [[0, height / 2], [width, height / 2]]);
  context.fillText(`${rangeLabel}, over the last ${windowS} s`, 4, 14);
  for (const [colourName, series] of Object.entries(seriesByColour)) {
    drawPolyline(context, colourName, series.map(computePoint), SERIES_LINE_WIDTH_PX);
  }
}
