// Updates each `data-region` element from a new rendering of the page: periodically while a job or
// sweep is queued or running (`data-active`), and for a `data-updates-regions` link or form.

import { createHtml, getElement, patchNode } from "./dom.js";
import { pageUrl, updateQuery } from "./query.js";
import { sleep } from "./timers.js";

const POLL_INTERVAL_MS = 1000;
const REQUEST_TIMEOUT_MS = 20_000;
const SEARCH_DELAY_MS = 200;

const notice = createHtml("div", { id: "connection-notice", role: "alert" });
let latestRequest = null;
let isStale = false;

// Returns null if the service is unreachable or fails.
async function fetchDocument() {
  try {
    const response = await fetch(pageUrl, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) });
    if (response.status >= 500) return null;
    const html = await response.text();
    // Parsing the head's inline style would violate the Content Security Policy.
    return new DOMParser().parseFromString(html.slice(html.indexOf("<body")), "text/html");
  } catch {
    return null;
  }
}

function setStale(value) {
  if (value === isStale) return;
  isStale = value;
  const message = "The service is unreachable, so this page may be out of date. Retrying…";
  notice.replaceChildren(...(isStale ? [createHtml("p", { class: "alert warning" }, message)] : []));
}

// Rows shift when a list grows, so the focus follows the link instead of its index.
function patchRegion(region, replacement) {
  const focusedLink = region.querySelector("a:focus");
  const { id, href } = focusedLink ?? {};
  patchNode(region, replacement);
  if (!focusedLink) return;
  const matchesLink = (link) => (id ? link.id === id : link.href === href);
  if (!focusedLink.isConnected || !matchesLink(focusedLink)) {
    [...region.querySelectorAll("a")].find(matchesLink)?.focus({ preventScroll: true });
  }
}

// Sets the query `parameters`, and then updates the regions.
export async function refreshRegions(parameters = {}) {
  updateQuery(parameters);
  const request = (latestRequest = fetchDocument());
  const newDocument = await request;
  if (request !== latestRequest) return;
  setStale(!newDocument);
  if (!newDocument) return;
  for (const region of document.querySelectorAll("[data-region]")) {
    const replacement = newDocument.getElementById(region.id);
    // The job has finished or was deleted, or the session has ended.
    if (!replacement) return location.reload();
    patchRegion(region, replacement);
  }
}

async function pollWhileActive() {
  for (;;) {
    await sleep(POLL_INTERVAL_MS);
    if (!document.hidden && (isStale || document.querySelector("[data-active]"))) await refreshRegions();
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-updates-regions]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  refreshRegions(Object.fromEntries(new URL(link.href).searchParams));
});

for (const form of document.querySelectorAll("form[data-updates-regions]")) {
  let timer;
  const scheduleRefresh = (event) => {
    event.preventDefault();
    clearTimeout(timer);
    timer = setTimeout(() => refreshRegions({ ...Object.fromEntries(new FormData(form)), page: "" }), SEARCH_DELAY_MS);
  };
  form.addEventListener("input", scheduleRefresh);
  form.addEventListener("submit", scheduleRefresh);
}

getElement("content").before(notice);
pollWhileActive();
