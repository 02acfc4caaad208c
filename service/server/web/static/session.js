// Leaves nothing private in a browser that has signed out.

import { getElement } from "./dom.js";

getElement("sign-out")?.addEventListener("submit", () => sessionStorage.clear());

// The back/forward cache restores a page without a request, and thus without authentication.
addEventListener("pageshow", (event) => event.persisted && location.reload());
