// The plot of tracking error against time, for headctl and for the PID baseline.

import { appendSample, computeAxisLimit, drawTimePlot } from "./time_plot.js";

const PLOT_WINDOW_S = 30;
const AUTOSCALE_WINDOW_S = PLOT_WINDOW_S / 2;
const RMS_WINDOW_S = 10;

// Each sample's value is an error in pixels, or null with no target in view.
const samples = [];
let baselineSamples = [];

// Return NaN if there is no sample after `startTimeS`.
function computeRmsErrorPx(series, startTimeS) {
  const errorsPx = series
    .filter(({ timeS, value }) => value !== null && timeS > startTimeS)
    .map(({ value }) => value);
  return Math.hypot(...errorsPx) / Math.sqrt(errorsPx.length);
}

// `errors` holds [age in seconds, error in pixels] pairs, from GET /v1/sim/pid.
export function setBaselineErrors(errors) {
  const nowS = performance.now() / 1000;
  baselineSamples = errors.map(([ageS, errorPx]) => ({ timeS: nowS - ageS, value: errorPx }));
}

// Return text that compares the two RMS errors over the last `RMS_WINDOW_S`.
export function formatRmsErrors() {
  if (!baselineSamples.length) return "(tuning it…)";
  const startTimeS = Math.max(performance.now() / 1000 - RMS_WINDOW_S, baselineSamples[0].timeS);
  const rmsPx = computeRmsErrorPx(samples, startTimeS);
  const baselineRmsPx = computeRmsErrorPx(baselineSamples, startTimeS);
  if (!rmsPx || !baselineRmsPx) return "";
  return `Lately: ${rmsPx.toFixed(1)} px against ${baselineRmsPx.toFixed(1)} px.`;
}

// Append `latestErrorPx` to the history, and redraw the plot.
export function updateErrorPlot(canvas, latestErrorPx) {
  const nowS = performance.now() / 1000;
  appendSample(samples, nowS, latestErrorPx, PLOT_WINDOW_S);
  const recentSamples = [...samples, ...baselineSamples].filter(({ timeS }) => timeS > nowS - AUTOSCALE_WINDOW_S);
  const axisLimitPx = computeAxisLimit(recentSamples);
  drawTimePlot(canvas, {
    nowS,
    windowS: PLOT_WINDOW_S,
    minValue: 0,
    maxValue: axisLimitPx,
    rangeLabel: `up to ${axisLimitPx} px`,
    seriesByColour: { warning: baselineSamples, success: samples },
  });
}
