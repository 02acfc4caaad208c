// Submits a job or sweep at most once, and opens its page.

import { fetchJson } from "./api.js";

// The retry of a request whose response was lost reuses its Idempotency-Key.
const keysBySpecText = new Map();

export function tryParseJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return null;
  }
}

// `button` stays disabled until the page unloads, unless this throws an ApiError.
export async function submitSpec(specText, button) {
  if (button.disabled) return;
  button.disabled = true;
  if (!keysBySpecText.has(specText)) keysBySpecText.set(specText, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  const headers = { "Idempotency-Key": keysBySpecText.get(specText) };
  const collection = tryParseJson(specText)?.base === undefined ? "jobs" : "sweeps";
  try {
    const resource = await fetchJson(`/v1/${collection}?wait=0.5`, { method: "POST", body: specText, headers });
    location.assign(`/${collection}/${resource.id}`);
  } catch (error) {
    button.disabled = false;
    throw error;
  }
}
