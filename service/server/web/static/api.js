// HTTP client for the API. Network failures and error responses are thrown as ApiError.

export class ApiError extends Error {
  // Takes the body of an RFC 9457 problem response.
  constructor({ detail, errors }) {
    super(detail);
    this.errors = errors ?? [{ detail }];
  }
}

async function sendRequest(url, options) {
  const response = await fetch(url, options).catch(() => {
    throw new ApiError({ detail: "The service is unreachable." });
  });
  if (response.ok) return response;
  if (response.status === 401) throw new ApiError({ detail: "Authentication failed. Reload the page to sign in again." });
  const fallbackError = { detail: `The service returned HTTP status ${response.status}.` };
  throw new ApiError(await response.json().catch(() => fallbackError));
}

export const fetchJson = async (url, options) => (await sendRequest(url, options)).json();

export const fetchText = async (url) => (await sendRequest(url)).text();
