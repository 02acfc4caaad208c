// The spec editor: loads examples and drafts, submits specs and highlights validation errors.

import { fetchText } from "./api.js";
import { initializeCatalog } from "./catalog.js";
import { createHtml, getElement } from "./dom.js";
import { drafts, editDraft, replaceDraft, restoreDraft } from "./drafts.js";
import { findErrorRange } from "./error-range.js";
import { updateQuery } from "./query.js";
import { submitSpec, tryParseJson } from "./submission.js";

const form = getElement("editor");
const specInput = getElement("spec");
const highlightLayer = getElement("highlights");
const errorList = getElement("errors");
const statusMessage = getElement("status-message");
const submitButton = getElement("submit");
const restoreButton = getElement("restore-draft");
const exampleButtons = document.querySelectorAll("[data-example]");
// The pending request for an example's text. Submitting waits for it.
let exampleRequest = null;

function highlightRanges(ranges) {
  const nodes = [];
  let offset = 0;
  for (const { start, end } of [...ranges].sort((a, b) => a.start - b.start)) {
    if (start < offset) continue;
    nodes.push(specInput.value.slice(offset, start), createHtml("mark", {}, specInput.value.slice(start, end)));
    offset = end;
  }
  highlightLayer.replaceChildren(...nodes, `${specInput.value.slice(offset)}\n`);
  specInput.setAttribute("aria-invalid", ranges.length > 0);
}

function selectRange({ start, end }) {
  specInput.focus({ preventScroll: true });
  specInput.setSelectionRange(start, end);
  const selectedText = specInput.value.slice(start, end);
  [...highlightLayer.children].find((mark) => mark.textContent === selectedText)?.scrollIntoView({ block: "center" });
}

// `submittedSpec` is the text that `errors` refer to; undefined if the request body was not a spec.
function showErrors(errors, submittedSpec) {
  const locateError = (error) => (submittedSpec === undefined ? null : findErrorRange(specInput.value, error));
  const ranges = submittedSpec === specInput.value ? errors.map(locateError).filter(Boolean) : [];
  errorList.replaceChildren(
    ...errors.map((error) => {
      const pointerNodes = error.pointer ? [createHtml("code", {}, error.pointer)] : [];
      const button = createHtml("button", { type: "button", class: "alert error" }, ...pointerNodes, error.detail);
      button.addEventListener("click", () => {
        const range = (!error.pointer || tryParseJson(specInput.value)) && locateError(error);
        if (range) selectRange(range);
      });
      return button;
    }),
  );
  highlightRanges(ranges);
  if (ranges.length) selectRange(ranges[0]);
}

function updateButtons() {
  for (const button of exampleButtons) button.setAttribute("aria-pressed", button.dataset.example === drafts.current.example);
  restoreButton.hidden = !drafts.replaced.length;
}

function showCurrentDraft() {
  exampleRequest = null;
  specInput.value = drafts.current.text;
  showErrors([]);
  updateButtons();
}

function setSpecText(text, example) {
  replaceDraft(text, example);
  showCurrentDraft();
}

function loadExample(path) {
  const request = fetchText(`/examples/${path}`).then(
    (text) => {
      if (request !== exampleRequest) return;
      setSpecText(text, path);
      submitButton.scrollIntoView({ block: "nearest" });
    },
    (error) => showErrors(error.errors),
  );
  exampleRequest = request;
}

function saveEdit() {
  editDraft(specInput.value);
  highlightRanges([]);
  updateButtons();
}

form.addEventListener("submit", async (event) => {
  event.preventDefault();
  await exampleRequest;
  const specText = specInput.value;
  statusMessage.textContent = "Submitting…";
  try {
    await submitSpec(specText, submitButton);
  } catch (error) {
    statusMessage.textContent = "";
    showErrors(error.errors ?? [{ detail: error.message }], specText);
  }
});

for (const button of exampleButtons) button.addEventListener("click", () => loadExample(button.dataset.example));
restoreButton.addEventListener("click", () => {
  restoreDraft();
  showCurrentDraft();
});
specInput.addEventListener("input", saveEdit);
specInput.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});

// The user may have typed before this script loaded.
const earlyEdit = specInput.value === specInput.defaultValue ? null : specInput.value;
if ("copied" in form.dataset || !drafts.current || earlyEdit) replaceDraft(specInput.defaultValue, form.dataset.initialExample);
if (earlyEdit) editDraft(earlyEdit);
showCurrentDraft();
// A reload must show the edited copy, and not copy the job again.
updateQuery({ copy: "" });
initializeCatalog((spec) => setSpecText(JSON.stringify(spec, null, 2))).catch((error) => {
  getElement("catalog-help").textContent = `${error.message} Reload the page to load the catalog.`;
});
