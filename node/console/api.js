// Calls the JSON routes. When the node that it talks to dies, it goes on with another.

const LOGIN = "stamplog-login";
/** After this long without an answer to the heartbeat, a node counts as dead. */
const SILENCE_MS = 1200;

export class Refusal extends Error {
  /**
   * @param {number} status 0 if no node has answered.
   * @param {{code: string, message: string, start_offset?: number}} error
   */
  constructor(status, error) {
    super(error.message);
    this.status = status;
    this.startOffset = error.start_offset;
  }
}

/** The nodes' addresses. The first is the one that served this page. */
let bases = [new URL(".", location.href).href];
/** The one in use. Leaving it ends the calls that wait for it. */
let current = { index: 0, left: new AbortController() };
/** @type {number | undefined} */
let home;

/** @param {typeof current} failed */
function moveOn(failed) {
  if (current !== failed || bases.length === 1) return;
  current = { index: (failed.index + 1) % bases.length, left: new AbortController() };
  failed.left.abort();
}

/**
 * Keeps a login for as long as this tab, or with `null` forgets it.
 * @param {{user: string, secret: string} | null} login
 */
export function setLogin(login) {
  if (!login) return sessionStorage.removeItem(LOGIN);
  const bytes = new TextEncoder().encode(`${login.user}:${login.secret}`);
  sessionStorage.setItem(LOGIN, `Basic ${btoa(String.fromCharCode(...bytes))}`);
}

/**
 * @param {string} path
 * @param {RequestInit} request
 * @returns {Promise<any>}
 */
async function attempt(path, request) {
  const [node, login] = [current, sessionStorage.getItem(LOGIN)];
  const headers = new Headers(request.headers);
  if (login) headers.set("authorization", login);
  const signal = AbortSignal.any([node.left.signal, ...(request.signal ? [request.signal] : [])]);
  let response, answer;
  try {
    response = await fetch(bases[node.index] + path, { ...request, headers, signal });
    answer = await response.json();
  } catch {
    moveOn(node);
    const doubt = request.method ? " The request may have taken effect." : "";
    throw new Refusal(0, { code: "unreachable", message: `The node does not answer.${doubt}` });
  }
  if (!response.ok) throw new Refusal(response.status, answer.error);
  return answer;
}

/**
 * @param {string} path
 * @returns {Promise<any>}
 */
export async function get(path) {
  for (let left = bases.length; ; left--) {
    try {
      return await attempt(path, {});
    } catch (error) {
      if (left <= 1 || !(error instanceof Refusal) || error.status !== 0) throw error;
    }
  }
}

/**
 * It is tried once, since a second attempt could write a record twice.
 * @param {"POST" | "PATCH" | "DELETE"} method
 * @param {string} path
 * @param {object} [body]
 */
export function send(method, path, body) {
  const headers = { "content-type": "application/json" };
  return attempt(path, { method, headers, body: JSON.stringify(body) });
}

/**
 * Asks who answers, and leaves a node that is silent or starting.
 * @returns {Promise<About>}
 */
export async function heartbeat() {
  const node = current;
  try {
    const signal = bases.length > 1 ? AbortSignal.timeout(SILENCE_MS) : null;
    /** @type {About} */
    const about = await attempt("api", { signal });
    home ??= about.node;
    const others = about.consoles.filter((it) => it.node !== home).map((it) => `${it.url}/`);
    bases = [...new Set([...bases, ...others])];
    return about;
  } catch (error) {
    if (error instanceof Refusal && error.status === 503) moveOn(node);
    throw error;
  }
}

/** @param {string} name `STREAM/TOPIC`. */
export function topicPath(name) {
  return `api/topics/${name.split("/").map(encodeURIComponent).join("/")}`;
}
