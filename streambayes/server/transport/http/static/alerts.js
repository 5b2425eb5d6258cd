// What is firing and pending, rule by rule. A storm shows as its counts and its newest keys.

import { byId, element, setKey, setNote, setText } from "./dom.js";
import { duration, moments, plural, whole } from "./format.js";
import { change } from "./state.js";

const FEW = 3;
const MANY = 200;
const panel = byId("alerts");
const list = byId("rules");
const when = moments({ dated: true });
const expanded = new Set();
let latest = { rules: [], alerts: [], trouble: null };
let models = [];
let now;

const total = (state) => latest.rules.reduce((sum, rule) => sum + rule[state], 0);
const count = (number, state) => number && `${whole(number)} ${state}`;
const asText = (key) => Object.fromEntries(Object.entries(key).map(([name, value]) => [name, value === null ? null : String(value)]));

export const firingCount = () => total("firing");

/** The alerts of one key, which has a text or null for each of the columns `names`. */
export function alertsOf(model, names, key) {
  const isOwn = (values) => names.every((name, i) => values[name] === key[i]);
  return latest.alerts.filter((alert) => alert.model === model && isOwn(asText(alert.key)));
}

/** `reply` is that of GET /alerts, and `status` is of the same moment. */
export function showAlerts(reply, status) {
  [latest, models, now] = [reply, status.models, status.now];
  const [firing, pending] = [total("firing"), total("pending")];
  panel.hidden = !latest.rules.length && !latest.trouble;
  panel.dataset.tone = firing ? "bad" : pending ? "warn" : latest.isUnknown ? "" : "good";
  const counts = [count(firing, "firing"), count(pending, "pending")].filter(Boolean).join(" · ");
  setText(byId("alerts-title"), counts || (latest.isUnknown ? "Alerts are unknown" : "Nothing is firing"));
  const quiet = latest.rules.filter((rule) => !rule.firing && !rule.pending);
  const names = quiet.map((rule) => rule.name).join(", ");
  setNote(byId("quiet-rules"), quiet.length && `${plural(quiet.length, counts ? "other rule" : "rule")} watching: ${names}`);
  byId("quiet-rules").title = quiet.map((rule) => `${rule.name}: ${rule.condition}`).join("\n");
  setNote(byId("delivery"), latest.trouble && `${latest.isUnknown ? "" : "Delivery is failing. "}${latest.trouble}`);
  showRules();
}

function showRules() {
  const own = Map.groupBy(latest.alerts, (alert) => alert.rule);
  const active = latest.rules.filter((rule) => rule.firing || rule.pending);
  // Those that fire come first, and otherwise they keep their places, so that none moves under the pointer.
  active.sort((a, b) => Boolean(b.firing) - Boolean(a.firing));
  list.hidden = !active.length;
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.id;
  fit(list, active.length, newRule);
  active.forEach((rule, i) => showRule(list.children[i], rule, own.get(rule.name) ?? []));
  if (focused && document.activeElement.dataset.id !== focused) {
    [...list.querySelectorAll("button")].find((each) => each.dataset.id === focused)?.focus({ preventScroll: true });
  }
}

/** Elements are reused, so that a click or a selection outlasts a refresh. */
function fit(parent, length, make) {
  while (parent.children.length > length) parent.lastChild.remove();
  while (parent.children.length < length) parent.append(make());
}

function newRule() {
  const header = element("header", "", element("h3"), element("span"), element("button", "more"));
  return element("li", "", header, element("ol"));
}

function newAlert() {
  const parts = [element("b", "state"), element("strong"), element("span", "summary"), element("time")];
  return element("li", "", element("button", "alert", ...parts));
}

function showRule(item, rule, alerts) {
  const [header, lines] = item.children;
  const [name, about, more] = header.children;
  const [size, isOpen] = [rule.firing + rule.pending, expanded.has(rule.name)];
  const shown = alerts.slice(0, isOpen ? MANY : FEW);
  setText(name, rule.name);
  const cut = isOpen && size > shown.length && `the newest ${whole(shown.length)} are shown`;
  const facts = [count(rule.firing, "firing"), count(rule.pending, "pending"), cut, rule.condition];
  setText(about, [...facts, models.length > 1 && `model ${rule.model}`].filter(Boolean).join(" · "));
  more.hidden = alerts.length <= FEW;
  more.dataset.id = more.value = rule.name;
  more.setAttribute("aria-expanded", isOpen);
  setText(more, isOpen ? "Show fewer" : `${whole(size - shown.length)} more`);
  fit(lines, shown.length, newAlert);
  shown.forEach((alert, i) => showAlert(lines.children[i].firstChild, alert));
}

function showAlert(button, alert) {
  const [state, key, summary, since] = button.children;
  Object.assign(button.dataset, { state: alert.state, id: JSON.stringify([alert.rule, alert.key]) });
  button.alert = alert;
  setText(state, alert.state === "firing" ? "Firing" : "Pending");
  setKey(key, Object.values(asText(alert.key)));
  setText(summary, (summary.title = alert.summary));
  setText(since, `${duration(Math.max(now - alert.since, 1), 1)}, since ${when(alert.since, now)}`);
}

function open({ model, key, parameter }) {
  const isEngine = models.find(({ name }) => name === model)?.has_snapshot;
  const shown = isEngine ? { key: JSON.stringify(asText(key)), search: null } : { key: null, search: key.experiment ?? null };
  change({ model, parameter: isEngine ? parameter : null, decision: null, from: null, ...shown }, { step: true });
  document.querySelector("main").scrollIntoView({ block: "nearest" });
}

list.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.alert) return open(button.alert);
  if (button && !expanded.delete(button.value)) expanded.add(button.value);
  showRules();
});
