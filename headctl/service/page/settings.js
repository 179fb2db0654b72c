// The settings form. It shows the head's settings, and sends only those edited in this tab.

import { sendRequest } from "./api.js";
import { getElement, setListItems, setText } from "./dom.js";

// A setting's name in an error message: a snake_case word, or `aim` or `size` at the start of a line.
const SETTING_NAME_PATTERN = /\b[a-z]+(_[a-z]+)+\b|^aim|^size/gm;

const form = getElement("settings");
const editedNames = new Set();

// A scalar setting has one input, and a pair has two.
function getInputs(settingName) {
  return [...form.querySelectorAll(`[name=${settingName}]`)];
}

function getLabel(settingName) {
  const label = getInputs(settingName)[0]?.closest("label");
  return label?.firstChild.textContent.split(",")[0].trim() ?? settingName;
}

function parseInput({ value, type }) {
  if (value === "") return null;
  return type === "number" ? Number(value) : value;
}

// Return the setting's value, or null if all its inputs are empty.
function readSetting(settingName) {
  const values = getInputs(settingName).map(parseInput);
  if (values.every((value) => value === null)) return null;
  return values.length > 1 ? values : values[0];
}

function formatLimits(limitsDeg) {
  return limitsDeg.map((angleDeg) => `${Number(angleDeg.toFixed(1))}°`).join(" to ");
}

function formatValue(value) {
  if (value === null) return "not set";
  const items = [value].flat().map((item) => (Array.isArray(item) ? "a zone" : item));
  return items.join(", ") || "none";
}

function formatOverride([settingName, { value, file: fileValue }]) {
  return `${settingName}: ${formatValue(value)} (in the file: ${formatValue(fileValue)})`;
}

export function renderSettings({ settings, changed: overrides, limits_deg: limitsDeg }) {
  const [panLimits, tiltLimits] = limitsDeg.map(formatLimits);
  setText(
    "active-limits",
    `Limits in force: pan ${panLimits}, tilt ${tiltLimits}. This form can only narrow the servos' own.`,
  );
  for (const [settingName, value] of Object.entries(settings)) {
    if (editedNames.has(settingName)) continue;
    getInputs(settingName).forEach((input, index) => {
      const text = String([value].flat()[index] ?? "");
      if (input.value !== text) input.value = text;
    });
  }
  setListItems("changed", Object.entries(overrides).map(formatOverride));
  getElement("changes").hidden = !getElement("changed").childElementCount;
}

function showMessage(text, isError = false) {
  const output = form.querySelector("output");
  output.textContent = text;
  output.className = isError ? "invalid" : "target";
}

// `detail` names settings as the config file does, so each name is replaced by its label in the form.
function showValidationError(detail) {
  for (const input of form.querySelectorAll("[name]")) {
    input.setAttribute("aria-invalid", editedNames.has(input.name) && detail.includes(input.name));
  }
  showMessage(`Nothing was applied. ${detail.replace(SETTING_NAME_PATTERN, getLabel)}`, true);
}

function clearEdits(message) {
  editedNames.clear();
  for (const input of form.elements) input.removeAttribute("aria-invalid");
  showMessage(message);
}

function recordEdit({ target: input }) {
  editedNames.add(input.name);
  showMessage("");
}

async function applySettings(event) {
  event.preventDefault();
  const updates = Object.fromEntries([...editedNames].map((name) => [name, readSetting(name)]));
  if (await sendRequest("PATCH", "settings", updates, showValidationError)) clearEdits("Applied.");
}

async function resetSettings() {
  if (await sendRequest("DELETE", "settings")) clearEdits("");
}

form.oninput = recordEdit;
form.onsubmit = applySettings;
getElement("reset-settings").onclick = resetSettings;
