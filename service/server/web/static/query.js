// The page's query string, which holds the state that a reload or a shared link restores.

// Safari throws after 100 history updates in 30 seconds.
const MIN_UPDATE_INTERVAL_MS = 350;

export const pageUrl = new URL(location.href);
let isThrottled = false;

function updateHistory() {
  isThrottled = pageUrl.search !== location.search;
  if (!isThrottled) return;
  history.replaceState(null, "", pageUrl);
  setTimeout(updateHistory, MIN_UPDATE_INTERVAL_MS);
}

// Sets each of `parameters`, and removes those that are empty.
export function updateQuery(parameters) {
  for (const [name, value] of Object.entries(parameters)) {
    if (value === "") pageUrl.searchParams.delete(name);
    else pageUrl.searchParams.set(name, value);
  }
  if (!isThrottled) updateHistory();
}

export function getIntegerParameter(name, defaultValue) {
  const value = Number.parseInt(pageUrl.searchParams.get(name), 10);
  return Number.isNaN(value) ? defaultValue : value;
}
