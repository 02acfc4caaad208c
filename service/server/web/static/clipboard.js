// Copy buttons: `data-copy-source` is the id of the element whose text is copied.

import { getElement } from "./dom.js";

for (const button of document.querySelectorAll("[data-copy-source]")) {
  button.addEventListener("click", async () => {
    const source = getElement(button.dataset.copySource);
    getSelection().selectAllChildren(source);
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
    } catch {
      // The Clipboard API requires a secure context, which plain HTTP to a remote host is not.
      button.textContent = "Selected";
    }
  });
}
