// The target form. A target's name is "kind" or "kind:detail", such as "face" or "color:red".

import { sendRequest } from "./api.js";
import { getElement } from "./dom.js";
import { selectTool } from "./pointer.js";

const form = getElement("target");
const { kind: kindSelect, detail: detailInput } = form.elements;
const messageOutput = form.querySelector("output");
let currentTarget = "";

// Only a kind with `data-example` takes a detail, and that example is the default.
function renderDetailInput(detail) {
  const example = kindSelect.selectedOptions[0]?.dataset.example;
  detailInput.hidden = example === undefined;
  detailInput.value = detail ?? example ?? "";
  messageOutput.value = "";
}

export function renderTarget(target) {
  const [kind, ...detailParts] = target.split(":");
  currentTarget = target;
  kindSelect.value = kind;
  renderDetailInput(detailParts.join(":"));
}

function handleKindChange() {
  renderDetailInput();
  if (kindSelect.value === "select") selectTool("select");
  else if (currentTarget === "select") messageOutput.value = "This will forget the box that you drew.";
}

async function submitTarget(event) {
  event.preventDefault();
  const detail = detailInput.hidden ? "" : detailInput.value.trim();
  const target = [kindSelect.value, detail].filter(Boolean).join(":");
  if (target === "select") {
    selectTool("select");
    messageOutput.value = "Drag a box round it in the picture.";
  } else if (target !== currentTarget) {
    if (await sendRequest("PUT", "target", { target })) selectTool("look");
  }
}

kindSelect.onchange = handleKindChange;
form.onsubmit = submitTarget;
