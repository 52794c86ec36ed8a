// Calls to the agent. All tabs share a secret that only reads; a write needs the token, which only
// this tab holds. The cookie opens no data, since every server on the agent's host is sent it.

export class Failure extends Error {
  /** `status` is 0 if the agent did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export function withQuery(path, params = {}) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `${path}?${new URLSearchParams(given)}` : path;
}

/** The answer, and what `read` makes of it. */
async function send(method, path, { body, signal, token = ownToken() }, read) {
  const headers = {
    "X-Requested-With": "fetch",
    ...(token && { Authorization: `Bearer ${token}` }),
  };
  let answer, content;
  try {
    answer = await fetch(path, { method, headers, body, signal });
    content = await (answer.ok ? read(answer) : answer.text());
  } catch (error) {
    throw signal?.aborted ? error : new Failure("The agent does not answer.", 0);
  }
  if (answer.ok) return [answer, content];
  const message = parsed(answer, content)?.error ?? `HTTP status ${answer.status}`;
  throw new Failure(message, answer.status);
}

const ownToken = () => sessionStorage.getItem("token") ?? localStorage.getItem("reader");

function parsed(answer, text) {
  return answer.headers.get("Content-Type")?.includes("json") ? JSON.parse(text) : null;
}

export async function call(method, path, options = {}) {
  return parsed(...(await send(method, path, options, (answer) => answer.text())));
}

/** Saves a file under the name that the agent gives it. A plain link would carry no token. */
export async function download(path, params) {
  const address = withQuery(`api/rackloop/${path}`, params);
  const [answer, file] = await send("GET", address, {}, (answer) => answer.blob());
  const [, name] = answer.headers.get("Content-Disposition").split('"');
  const href = URL.createObjectURL(file);
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function get(path, params, signal) {
  return call("GET", withQuery(`api/rackloop/${path}`, params), { signal });
}

/** What /api/rackloop/pages said, once `loadSite` is done. */
export const site = {};
let skew = 0;

export async function loadSite() {
  Object.assign(site, await get("pages"));
  skew = site.now_ns / 1e9 - Date.now() / 1000;
}

/** By the agent's clock. */
export const now = () => Date.now() / 1000 + skew;
