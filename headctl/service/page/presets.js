// The presets: a move button and a delete button for each, and the form that saves a new one.

import { sendRequest } from "./api.js";
import { createElement, getElement } from "./dom.js";

const form = getElement("new-preset");
let presetNames = [];

function getPresetPath(name) {
  return `presets/${encodeURIComponent(name)}`;
}

function deletePreset(name) {
  if (confirm(`Delete the preset ${name}?`)) sendRequest("DELETE", getPresetPath(name));
}

function createPresetButtons(name) {
  const container = createElement("span");
  container.append(
    createElement("button", { textContent: name, onclick: () => sendRequest("POST", "move", { preset: name }) }),
    createElement("button", { textContent: "×", ariaLabel: `Delete ${name}`, onclick: () => deletePreset(name) }),
  );
  return container;
}

export function renderPresets(presets) {
  if (JSON.stringify(presetNames) === JSON.stringify(Object.keys(presets))) return;
  presetNames = Object.keys(presets);
  getElement("presets").replaceChildren(...presetNames.map(createPresetButtons));
}

async function savePreset(event) {
  event.preventDefault();
  // Normalise the name as the server does, to detect a duplicate.
  const name = form.elements.title.value.trim().replace(/\s+/g, " ").normalize();
  if (presetNames.includes(name) && !confirm(`Replace the preset ${name}?`)) return;
  if (await sendRequest("PUT", getPresetPath(name))) form.reset();
}

form.onsubmit = savePreset;
