// What is on show. It lives in the URL, so that a view can be bookmarked and sent.

const DEFAULTS = { model: "", search: "", parameter: "", sort: "n:desc", decision: "", from: "0", key: "", span: "", view: "" };
const listeners = [];

export const state = {};

function read() {
  const given = new URLSearchParams(location.search);
  for (const [name, value] of Object.entries(DEFAULTS)) state[name] = given.get(name) ?? value;
}

function announce() {
  read();
  for (const listener of listeners) listener();
}

/** A value of null restores the default. A `step` is one that the Back button undoes. */
export function change(values, { step = false } = {}) {
  const kept = Object.entries({ ...state, ...values }).filter(
    ([name, value]) => value !== null && String(value) !== DEFAULTS[name],
  );
  const query = String(new URLSearchParams(kept));
  history[step ? "pushState" : "replaceState"](null, "", location.pathname + (query && `?${query}`));
  announce();
}

export function onChange(listener) {
  listeners.push(listener);
}

read();
addEventListener("popstate", announce);
