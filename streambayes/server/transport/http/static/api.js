// Requests to the server. The token goes in a header, and never in a URL that is sent.

const TOKEN = "streambayes-token";

export class Refusal extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

export function setToken(token) {
  // No token has other characters, and a header cannot carry them.
  sessionStorage.setItem(TOKEN, token.trim().replace(/[^ -~]/g, "?"));
}

/** A screen without a keyboard is given its token as /#token=…, which a browser does not send. */
export function takeTokenFromUrl() {
  const found = /^#token=(.*)/.exec(location.hash);
  if (!found) return;
  setToken(new URLSearchParams(`token=${found[1].replaceAll("+", "%2B")}`).get("token"));
  history.replaceState(null, "", location.pathname + location.search);
}

/** An alert's key may be an integer that is too long for a number. */
const keepDigits = (_, value, context) => (Math.abs(value) > Number.MAX_SAFE_INTEGER && /^-?\d+$/.test(context?.source) ? context.source : value);

export async function get(path, parameters, signal) {
  const given = Object.entries(parameters).filter(([, value]) => value !== "");
  const headers = hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
  const response = await fetch(`${path}?${new URLSearchParams(given)}`, { headers, signal });
  const content = JSON.parse(await response.text(), path === "alerts" ? keepDigits : undefined);
  if (!response.ok) throw new Refusal(response.status, content.error);
  return content;
}

const PATIENCE_MS = 120_000;

/** Keeps one view fresh with one request at a time, so that a slow server gets no queue. */
export class Source {
  #asked;
  #version;
  #pending = null;

  constructor(path, show, fail) {
    Object.assign(this, { path, show, fail });
  }

  /** Asks if the question is new, or the data's version is. Returns whether the question was. */
  ask(parameters, version) {
    const asked = JSON.stringify(parameters);
    const isNew = asked !== this.#asked;
    if (isNew || (!this.#pending && version !== this.#version)) {
      this.cancel();
      this.#asked = asked;
      this.#version = version;
      this.#fetch(parameters, (this.#pending = new AbortController()));
    }
    return isNew;
  }

  cancel() {
    this.#pending?.abort();
    this.#pending = this.#asked = null;
  }

  async #fetch(parameters, own) {
    const signal = AbortSignal.any([own.signal, AbortSignal.timeout(PATIENCE_MS)]);
    const outcome = await get(this.path, parameters, signal).catch((error) => error);
    if (own.signal.aborted) return;
    this.#pending = null;
    if (!(outcome instanceof Error)) return this.show(outcome, parameters);
    const isFinal = outcome instanceof Refusal && [400, 404].includes(outcome.status);
    if (!isFinal) this.#version = null;
    if (outcome instanceof Refusal) this.fail(outcome, parameters);
  }
}
