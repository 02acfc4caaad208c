// The upload page: uploads a file under a column mapping, and submits the job that suits the dataset.

import { fetchJson, fetchText } from "./api.js";
import { ColumnMapping } from "./column-mapping.js";
import { createHtml, getElement } from "./dom.js";
import { replaceDraft } from "./drafts.js";
import { formatInteger } from "./numbers.js";
import { submitSpec } from "./submission.js";

const [mappingForm, analysisForm, fileInput] = ["mapping", "analysis", "log-file"].map(getElement);
const [applyButton, submitButton, episodeEndSelect, kindSelect] = ["apply-mapping", "submit", "episode-end", "kind"].map(getElement);
let file, mapping, dataset;
// Changes with the file and the mapping, so that a response to an earlier request is discarded.
let revision = 0;

function showMessages(containerId, severity, messages) {
  const elements = messages.map((message) => createHtml("p", { class: `alert ${severity} user-text` }, message));
  getElement(containerId).replaceChildren(...elements);
}

function invalidateDataset(statusText) {
  [analysisForm.hidden, applyButton.hidden] = [true, false];
  getElement("upload-status").textContent = statusText;
  return ++revision;
}

// The service's messages name query parameters, so the common ones are restated in terms of the form.
function showUploadError(error) {
  getElement("upload-status").textContent = "";
  if (mapping.isUnassigned && /\?(state|reward)=NAME/.test(error.message)) {
    showMessages("upload-errors", "warning", ["Select the state, action and reward columns above, and the episode column if there is one. Then apply."]);
  } else if (error.message.includes("?episode_end=")) {
    const cause = error.message.replace(/ Add terminated or truncated flags.*/, "");
    showMessages("upload-errors", "warning", [`${cause} Select above whether such episodes ended or were cut off. Then apply.`]);
    episodeEndSelect.focus();
  } else {
    showMessages("upload-errors", "error", [error.message]);
  }
}

function showDataset() {
  mapping.showDataset(dataset);
  const counts = ["episodes", "steps", "transitions", "states", "actions"].filter((name) => dataset[name] !== null);
  getElement("dataset-counts").replaceChildren(
    ...counts.map((name) => createHtml("div", {}, createHtml("dt", {}, name), createHtml("dd", {}, formatInteger(dataset[name])))),
  );
  const isUnordered = dataset.kind === "log" && dataset.columns.episode && !dataset.columns.step && !dataset.columns.timestamp;
  getElement("analysis-note").textContent = [
    dataset.ignored_columns.length ? `Ignored columns: ${dataset.ignored_columns.join(", ")}.` : "",
    isUnordered ? "Each episode's rows are taken in file order." : "",
    dataset.actions ? "" : "Without an action column, only the value of each state can be estimated.",
  ].join(" ");
  showMessages("dataset-warnings", "warning", dataset.warnings.map(({ message }) => message));
  showMessages("submit-errors", "error", []);
  submitButton.textContent = dataset.actions ? "Recommend a policy" : "Estimate state values";
  getElement("upload-status").textContent = "Uploaded.";
  [analysisForm.hidden, applyButton.hidden] = [false, true];
}

async function uploadFile() {
  const requestRevision = invalidateDataset("Uploading…");
  showMessages("upload-errors", "error", []);
  const query = new URLSearchParams({ ...mapping.toParameters(), episode_end: episodeEndSelect.value, kind: kindSelect.value });
  try {
    const response = await fetchJson(`/v1/datasets?${query}`, { method: "POST", body: file });
    if (requestRevision !== revision) return;
    dataset = response;
    showDataset();
  } catch (error) {
    if (requestRevision === revision) showUploadError(error);
  }
}

// The second argument has the initial query parameters of the upload.
async function selectFile(selectedFile, { episode_end: episodeEnd = "", ...initialMapping } = {}) {
  const requestRevision = invalidateDataset("Reading the columns…");
  [file, mapping] = [selectedFile, new ColumnMapping([])];
  mappingForm.reset();
  episodeEndSelect.value = episodeEnd;
  mappingForm.hidden = false;
  getElement("file-name").textContent = file.name;
  showMessages("upload-errors", "error", []);
  // If this request fails, the upload that follows reports the cause.
  const columns = await fetchJson("/upload/columns", { method: "POST", body: file }).catch(() => []);
  if (requestRevision !== revision) return;
  mapping = new ColumnMapping(columns, initialMapping);
  await uploadFile();
}

function buildSpecText() {
  const reference = { dataset: dataset.id };
  const source = dataset.kind === "log" ? { trajectories: reference } : { environment: { id: "MDP", transitions: reference } };
  const algorithm = dataset.actions ? "policy_iteration" : "mc_prediction";
  const hyperparameters = { gamma: getElement("gamma").valueAsNumber };
  return JSON.stringify({ name: [...file.name].slice(0, 200).join(""), algorithm, ...source, hyperparameters }, null, 2);
}

fileInput.addEventListener("change", () => fileInput.files.length && selectFile(fileInput.files[0]));
// Otherwise, choosing the same file again after correcting it would fire no change event.
fileInput.addEventListener("click", () => (fileInput.value = ""));

for (const button of document.querySelectorAll("[data-example]")) {
  button.addEventListener("click", async () => {
    const { example, parameters } = button.dataset;
    fileInput.value = "";
    try {
      const text = await fetchText(`/examples/${example}`);
      showMessages("example-errors", "error", []);
      selectFile(new File([text], example), JSON.parse(parameters));
    } catch (error) {
      showMessages("example-errors", "error", [error.message]);
    }
  });
}

mappingForm.addEventListener("change", () => invalidateDataset(""));
mappingForm.addEventListener("submit", (event) => {
  event.preventDefault();
  uploadFile();
});
analysisForm.addEventListener("submit", (event) => {
  event.preventDefault();
  submitSpec(buildSpecText(), submitButton).catch((error) => showMessages("submit-errors", "error", [error.message]));
});
getElement("open-editor").addEventListener("click", () => {
  if (!analysisForm.reportValidity()) return;
  replaceDraft(buildSpecText());
  location.assign("/#editor");
});
