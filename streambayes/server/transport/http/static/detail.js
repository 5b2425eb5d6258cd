// One key: its alerts, its estimate, its posterior, its forecasts, its history and its other parameters.

import { Chart } from "./chart.js";
import { showDensity } from "./density.js";
import { byId, element, setKey, setNote, setText } from "./dom.js";
import { showFan } from "./fan.js";
import { hasBounds, idleTime, interval, lastEvent, moments, number, percent, plural, resolutionOf, whole } from "./format.js";
import { showHistory } from "./history.js";

const MOST_PARAMETERS = 300;
const [density, forecast, history] = ["density", "forecast", "history"].map((id) => new Chart(byId(id)));

export function showNote(note) {
  setNote(byId("detail-note"), note);
  byId("detail-body").hidden = Boolean(note);
  if (!note) return;
  setText(byId("detail-key"), "");
  delete byId("detail-key").dataset.key;
}

/** `reply` is a page of keys with its `detail`, and `alerts` are those of that key. */
export function showDetail(reply, alerts) {
  const { detail } = reply;
  const labels = new Map(reply.parameters);
  const row = detail.rows.find((each) => each.parameter === reply.parameter);
  showNote("");
  setKey(byId("detail-key"), detail.key);
  showAlerts(alerts);
  setNote(byId("silence"), detail.is_silent && `Silent for ${idleTime(reply, detail)}, since ${lastEvent(reply, detail)}`);
  setText(byId("estimate"), number(row?.mean, row && resolutionOf(row)));
  setText(byId("estimate-about"), row ? describe(reply, row, labels) : "This key has expired, or its windows have closed.");
  byId("density").hidden = !row;
  if (row) showDensity(density, { ...reply, density: detail.density, parameter: labels.get(reply.parameter) }, row, hasFaded(row));
  byId("forecast").hidden = !detail.forecast;
  if (detail.forecast) showFan(forecast, reply);
  showHistory(history, reply);
  showChanges(reply);
  showParameters(detail.rows, labels);
}

const hasFaded = (row) => row.mean == null && row.n > 0 && row.n_effective < 0.5;

function describe(reply, row, labels) {
  const { detail } = reply;
  const facts = [
    labels.get(row.parameter),
    hasBounds(row) && `${percent(reply.level)} within ${interval(row)}`,
    plural(row.n, "event"),
    row.n_effective != null && `${number(row.n_effective, row.n_effective < 100 ? 0.1 : 1)} effective`,
    row.window_start != null && `window from ${moments(reply)(row.window_start)}`,
    detail.idle != null && !detail.is_silent && `last event ${lastEvent(reply, detail, Date.now() / 1000)}`,
    !hasFaded(row) && row.reason,
  ];
  return facts.filter(Boolean).join(" · ");
}

function showAlerts(alerts) {
  const lines = alerts.map(({ state, rule }) => {
    const line = element("span", "", element("b", "state", state === "firing" ? "Firing" : "Pending"), rule);
    line.dataset.state = state;
    return line;
  });
  byId("key-alerts").hidden = !lines.length;
  byId("key-alerts").replaceChildren(...lines);
}

function showChanges(reply) {
  const { changes, earlier_changes: earlier } = reply.detail;
  const times = changes.map(({ at, found }) => (reply.timed ? moments(reply)(at) : `event ${whole(at)}, found ${moments({ dated: true })(found, Date.now() / 1000)}`)).reverse();
  const more = earlier ? `; and ${whole(earlier)} earlier` : "";
  setNote(byId("changes"), times.length && `${plural(times.length + earlier, "change")}${times.length > 1 ? ", newest first" : ""}: ${times.join("; ")}${more}`);
}

function showParameters(rows, labels) {
  const lines = rows.slice(0, MOST_PARAMETERS).map((row) => {
    const cells = [number(row.mean, resolutionOf(row)), interval(row)];
    return element("tr", "", element("th", "", labels.get(row.parameter)), ...cells.map((cell) => element("td", "", cell)));
  });
  byId("others").hidden = rows.length < 2;
  byId("others").querySelector("tbody").replaceChildren(...lines);
}
