// The editor's text and the edited texts that it replaced. They last as long as the browser tab.

const STORAGE_KEY = "valuegrid.drafts";
const MAX_REPLACED_DRAFTS = 10;

// `current` is null, or has `text`, `isEdited` and the path of an `example`. `replaced` is newest first.
export const drafts = { current: null, replaced: [], ...readStorage() };

function readStorage() {
  try {
    return JSON.parse(sessionStorage.getItem(STORAGE_KEY));
  } catch {
    return null; // The browser denies access to its storage.
  }
}

function setCurrentDraft(draft) {
  drafts.current = draft;
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(drafts));
  } catch {
    // Access is denied or the quota is exceeded, so the drafts last only until the page unloads.
  }
}

export const editDraft = (text) => setCurrentDraft({ text, isEdited: true });

export function replaceDraft(text, example) {
  if (drafts.current?.isEdited) drafts.replaced = [drafts.current.text, ...drafts.replaced].slice(0, MAX_REPLACED_DRAFTS);
  setCurrentDraft({ text, isEdited: false, example });
}

// Repeated calls cycle through all edited texts.
export function restoreDraft() {
  if (drafts.current.isEdited) drafts.replaced.push(drafts.current.text);
  editDraft(drafts.replaced.shift());
}
