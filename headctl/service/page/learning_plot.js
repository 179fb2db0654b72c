// The plots of the neural gas's mean reward and sample count against time.

import { appendSample, computeAxisLimit, drawTimePlot } from "./time_plot.js";

const PLOT_WINDOW_S = 120; // learning from the target takes about a minute

const rewardSeries = [];
const sampleCountSeries = [];

// Append `meanRewardPx`, which is negative or null, to the history, and redraw the plot.
export function updateRewardPlot(canvas, meanRewardPx) {
  const nowS = performance.now() / 1000;
  appendSample(rewardSeries, nowS, meanRewardPx, PLOT_WINDOW_S);
  const axisLimitPx = computeAxisLimit(rewardSeries);
  drawTimePlot(canvas, {
    nowS,
    windowS: PLOT_WINDOW_S,
    minValue: -axisLimitPx,
    maxValue: 0,
    rangeLabel: `−${axisLimitPx} to 0 px`,
    seriesByColour: { success: rewardSeries },
  });
}

// Append `sampleCount` to the history, and redraw the plot.
export function updateSampleCountPlot(canvas, sampleCount) {
  const nowS = performance.now() / 1000;
  // A lower count is that of a new gas, whose curve would be flat on the previous one's axis.
  if (sampleCount < sampleCountSeries.at(-1)?.value) sampleCountSeries.length = 0;
  appendSample(sampleCountSeries, nowS, sampleCount, PLOT_WINDOW_S);
  const axisLimit = computeAxisLimit(sampleCountSeries);
  drawTimePlot(canvas, {
    nowS,
    windowS: PLOT_WINDOW_S,
    minValue: 0,
    maxValue: axisLimit,
    rangeLabel: `up to ${axisLimit}`,
    seriesByColour: { accent: sampleCountSeries },
  });
}
