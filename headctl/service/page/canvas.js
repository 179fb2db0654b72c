// Canvas helpers. Colours are named by the CSS custom properties in style.css.

export function getColour(name) {
  return getComputedStyle(document.body).getPropertyValue(`--${name}`);
}

// Clear the canvas, and return a context whose coordinates are CSS pixels.
export function resetCanvas(canvas) {
  const { clientWidth: width, clientHeight: height } = canvas;
  canvas.width = width * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  const context = canvas.getContext("2d");
  context.scale(devicePixelRatio, devicePixelRatio);
  context.font = "12px system-ui";
  context.fillStyle = getColour("muted");
  return { context, width, height };
}

// `points` holds [x, y] pairs. A null among them is a gap in the line.
export function drawPolyline(context, colourName, points, lineWidth = 1) {
  context.strokeStyle = getColour(colourName);
  context.lineWidth = lineWidth;
  context.beginPath();
  points.forEach((point, index) => {
    if (!point) return;
    if (points[index - 1]) context.lineTo(...point);
    else context.moveTo(...point);
  });
  context.stroke();
}
