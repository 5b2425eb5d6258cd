// One key: its estimate, its posterior, its history and its other parameters.

import { Source } from "./api.js";
import { Chart } from "./chart.js";
import { showDensity } from "./density.js";
import { byId, element, setKey, setNote, setText } from "./dom.js";
import { hasBounds, interval, moments, number, percent, plural, resolutionOf } from "./format.js";
import { showHistory } from "./history.js";

const MOST_PARAMETERS = 300;
const [density, history] = ["density", "history"].map((id) => new Chart(byId(id)));
const source = new Source("dashboard/key", show, (refusal) => showNote(refusal.message));

/** `key` is its JSON, or empty for none. */
export function refreshDetail({ model, parameter }, key, version) {
  if (key) return void source.ask({ model, parameter, key }, version);
  source.cancel();
  showNote("Choose a key to see its posterior.");
}

function showNote(note) {
  setNote(byId("detail-note"), note);
  byId("detail-body").hidden = Boolean(note);
  if (!note) return;
  setText(byId("detail-key"), "");
  delete byId("detail-key").dataset.key;
}

function show(reply) {
  const row = reply.rows.find((each) => each.parameter === reply.parameter);
  const when = moments(reply);
  const facts = [
    hasBounds(row) && `${percent(reply.level)} within ${interval(row)}`,
    plural(row.n, "event"),
    row.n_effective != null && `${number(row.n_effective, row.n_effective < 100 ? 0.1 : 1)} effective`,
    row.window_start != null && `window from ${when(row.window_start)}`,
    row.reason,
  ];
  showNote("");
  setKey(byId("detail-key"), row.key);
  setText(byId("estimate"), number(row.mean, resolutionOf(row)));
  setText(byId("estimate-about"), facts.filter(Boolean).join(" · "));
  showDensity(density, reply, row);
  showHistory(history, reply);
  const changes = reply.changes.slice(-3).map((change) => when(change.at));
  setNote(byId("changes"), changes.length && `Changed at ${reply.dated === null ? "event " : ""}${changes.join("; ")}`);
  showParameters(reply.rows);
}

function showParameters(rows) {
  const lines = rows.slice(0, MOST_PARAMETERS).map((row) => {
    const cells = [number(row.mean, resolutionOf(row)), interval(row)];
    return element("tr", "", element("th", "", row.parameter), ...cells.map((cell) => element("td", "", cell)));
  });
  byId("others").hidden = rows.length < 2;
  byId("others").querySelector("tbody").replaceChildren(...lines);
}
