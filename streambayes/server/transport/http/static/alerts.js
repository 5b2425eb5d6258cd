// What is firing and pending, rule by rule. A storm shows as its counts and its newest keys.

import { get } from "./api.js";
import { byId, element, setKey, setNote, setText } from "./dom.js";
import { duration, moments, plural, whole } from "./format.js";
import { change } from "./state.js";

/** The keys that the rules share until one is expanded. Each shows at least two. */
const LINES = 6;
const MANY = 200;
const WHOLE_LIST_MS = 15_000;
const panel = byId("alerts");
const list = byId("rules");
const when = moments({ dated: true });
const expanded = new Set();
let latest = { rules: [], alerts: [], trouble: null };
let models = [];
let now;
let wholeList = { alerts: [], time: -Infinity };

const total = (state, { rules } = latest) => rules.reduce((sum, rule) => sum + (rule[state] ?? 0), 0);
const isActive = (rule) => rule.firing || rule.pending;
const count = (number, state) => number && `${whole(number)} ${state}`;
const asText = (key) => Object.fromEntries(Object.entries(key).map(([name, value]) => [name, value === null ? null : String(value)]));

export const firingCount = () => total("firing");

/** The rest of the page is still of use if this fails, but it must not look as if nothing fires. */
export async function getAlerts(signal) {
  try {
    const reply = await get("alerts", {}, signal);
    // One rule's storm may fill the reply. The keys of the other rules are then fetched less often.
    const listed = new Set(reply.alerts.map((alert) => alert.rule));
    const unlisted = reply.rules.filter((rule) => isActive(rule) && !listed.has(rule.name)).map((rule) => rule.name);
    if (!unlisted.length) wholeList = { alerts: [], time: -Infinity };
    else if (performance.now() - wholeList.time > WHOLE_LIST_MS) {
      const limit = total("firing", reply) + total("pending", reply);
      wholeList = { ...(await get("alerts", { limit }, signal)), time: performance.now() };
    }
    return { ...reply, alerts: [...reply.alerts, ...wholeList.alerts.filter((alert) => unlisted.includes(alert.rule))] };
  } catch (error) {
    return { rules: [], alerts: [], isUnknown: true, trouble: error.message };
  }
}

/** The alerts of one key, which has a text or null for each of the columns `names`. */
export function alertsOf(model, names, key) {
  const isOwn = (values) => names.every((name, i) => values[name] === key[i]);
  return latest.alerts.filter((alert) => alert.model === model && isOwn(asText(alert.key)));
}

/** The key of a model that has been firing for longest, as a request names it. */
export function firingKey(model) {
  const alert = latest.alerts.findLast((each) => each.model === model && each.state === "firing" && Object.keys(each.key).length);
  return alert && JSON.stringify(asText(alert.key));
}

/** `reply` is that of GET /alerts, and `status` is of the same moment. */
export function showAlerts(reply, status) {
  [latest, models, now] = [reply, status.models, status.now];
  const [firing, pending] = [total("firing"), total("pending")];
  panel.hidden = !latest.rules.length && !latest.trouble;
  panel.dataset.tone = firing ? "bad" : pending || latest.trouble ? "warn" : "good";
  const counts = [count(firing, "firing"), count(pending, "pending"), count(total("cut"), "more over the limit")].filter(Boolean).join(" · ");
  setText(byId("alerts-title"), counts || (latest.isUnknown ? "Alerts are unknown" : "Nothing is firing"));
  const quiet = latest.rules.filter((rule) => !isActive(rule));
  const names = quiet.map((rule) => rule.name).join(", ");
  setNote(byId("quiet-rules"), quiet.length && `${plural(quiet.length, counts ? "other rule" : "rule")} watching: ${names}`);
  byId("quiet-rules").title = quiet.map((rule) => `${rule.name}: ${rule.condition}`).join("\n");
  setNote(byId("delivery"), latest.trouble);
  showRules();
}

function showRules() {
  const own = Map.groupBy(latest.alerts, (alert) => alert.rule);
  const active = latest.rules.filter(isActive);
  // Those that fire come first, and otherwise they keep their places, so that none moves under the pointer.
  active.sort((a, b) => Boolean(b.firing) - Boolean(a.firing));
  list.hidden = !active.length;
  const focused = list.contains(document.activeElement) && document.activeElement.dataset.id;
  fit(list, active.length, newRule);
  active.forEach((rule, i) => showRule(list.children[i], rule, own.get(rule.name) ?? [], Math.max(Math.floor(LINES / active.length), 2)));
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

function showRule(item, rule, alerts, few) {
  const [header, lines] = item.children;
  const [name, about, more] = header.children;
  const [size, isOpen] = [rule.firing + rule.pending, expanded.has(rule.name)];
  const shown = alerts.slice(0, isOpen ? MANY : few);
  setText(name, rule.name);
  const cut = isOpen && size > shown.length && `the newest ${whole(shown.length)} are shown`;
  const facts = [count(rule.firing, "firing"), count(rule.pending, "pending"), cut, rule.condition];
  setText(about, [...facts, models.length > 1 && `model ${rule.model}`].filter(Boolean).join(" · "));
  more.hidden = alerts.length <= few;
  more.dataset.id = more.value = rule.name;
  more.setAttribute("aria-expanded", isOpen);
  setText(more, isOpen ? "Show fewer" : `${whole(size - shown.length)} more`);
  fit(lines, shown.length, newAlert);
  shown.forEach((alert, i) => showAlert(lines.children[i].firstChild, alert, rule));
}

function showAlert(button, alert, rule) {
  const [state, key, summary, since] = button.children;
  Object.assign(button.dataset, { state: alert.state, id: JSON.stringify([alert.rule, alert.key]) });
  button.alert = alert;
  setText(state, alert.state === "firing" ? "Firing" : "Pending");
  const columns = Object.entries(asText(alert.key));
  // One alert without a key stands for those past the rule's limit.
  setKey(key, columns.length || !rule.cut ? columns.map(([, value]) => value) : ["Other keys"]);
  const named = `${columns.map((column) => column.join("=")).join(", ")}: `;
  setText(summary, alert.summary.slice(alert.summary.startsWith(named) ? named.length : 0));
  setText(since, `${duration(Math.max(now - alert.since, 1), 1)}, since ${when(alert.since, now)}`);
}

function open({ model, key, parameter }) {
  const isEngine = models.find(({ name }) => name === model)?.has_snapshot;
  const shown = isEngine ? { key: Object.keys(key).length ? JSON.stringify(asText(key)) : null, search: null } : { key: null, search: key.experiment ?? null };
  change({ model, parameter: isEngine ? parameter : null, decision: null, from: null, ...shown }, { step: true });
  document.querySelector("main").scrollIntoView({ block: "nearest" });
}

list.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (button?.alert) return open(button.alert);
  if (button && !expanded.delete(button.value)) expanded.add(button.value);
  showRules();
});
