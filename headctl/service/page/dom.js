// DOM helpers.

const ERROR_BANNER_DURATION_MS = 6000;
let errorBannerTimer;

export function getElement(id) {
  return document.getElementById(id);
}

export function createElement(tagName, properties) {
  return Object.assign(document.createElement(tagName), properties);
}

// Screen readers announce every DOM change, so unchanged text is not written again.
export function setText(id, text) {
  const element = getElement(id);
  if (element.textContent !== text) element.textContent = text;
}

export function setListItems(id, lines) {
  const list = getElement(id);
  if (list.textContent === lines.join("")) return;
  list.replaceChildren(...lines.map((line) => createElement("li", { textContent: line })));
}

export function showError(message) {
  const banner = getElement("error-banner");
  banner.textContent = message;
  banner.hidden = false;
  clearTimeout(errorBannerTimer);
  errorBannerTimer = setTimeout(() => {
    banner.hidden = true;
  }, ERROR_BANNER_DURATION_MS);
}
