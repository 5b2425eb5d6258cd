// The view of an engine: searching, sorting and paging its keys, and opening one.
// One request gives the table and the open key, so the two are always of the same moment.

import { alertsOf, firingKey } from "./alerts.js";
import { Source } from "./api.js";
import { showDetail, showNote } from "./detail.js";
import { byId, rem, setNote, setOptions, setText } from "./dom.js";
import { percent, whole } from "./format.js";
import { change, state } from "./state.js";
import { focusKey, focusLine, keyOf, markAlerts, markShown, showRows } from "./table.js";
import { zone } from "./zone.js";

const ROW_REM = 2.15;
const TYPING_MS = 120;
const view = byId("posteriors");
const table = byId("keys");
const narrow = matchMedia("(max-width: 980px)");
const source = new Source("dashboard/keys", show, fail);
let version, typing, limit;
/** The last reply, the question that it answered, and how it was last drawn. */
let reply, answered, drawn;
/** The row that takes the focus when the next page comes. */
let landing = null;

const offset = () => Math.max(parseInt(state.from) || 0, 0);

function pageSize() {
  const fitting = Math.floor(byId("scroller").clientHeight / (ROW_REM * rem())) - 1;
  return narrow.matches ? 25 : Math.min(Math.max(fitting, 5), 200);
}

export function refresh(latest, isLost) {
  version = latest;
  view.classList.toggle("is-open", Boolean(state.key));
  byId("close-detail").hidden = !state.key;
  if (!typing && byId("search").value !== state.search) byId("search").value = state.search;
  const { model, search, parameter, sort } = state;
  limit = pageSize();
  // Until a key is chosen, a wide screen shows one that is firing, or else the page's first that is not silent.
  const suggested = narrow.matches ? "" : (!search && firingKey(model)) || "first";
  const asked = { model, search, parameter, sort, offset: offset(), limit, open: state.key || suggested };
  if (source.ask(asked, version)) table.classList.add("is-stale");
  if (answered && answered.model !== model) clear("");
  if (!reply) return;
  if (isLost) showSorting();
  if (isLost && asked.open !== answered.open) {
    drawn = null;
    markShown(state.key);
    return showNote("This key will be shown when the server answers.");
  }
  draw();
}

/** Draws the last reply, unless it would look just as it does. */
function draw() {
  const { model, open } = answered;
  const { detail, key_names: names } = reply;
  const alerts = [...reply.rows, ...(detail ? [detail] : [])].map(({ key }) => alertsOf(model, names, key));
  const looks = JSON.stringify([zone(), state.span, byId("scroller").clientWidth, alerts.map((own) => own.map((each) => each.rule + each.state))]);
  if (looks === drawn) return;
  drawn = looks;
  showRows(reply);
  markAlerts(alerts);
  markShown(detail && JSON.stringify(detail.key));
  if (detail) showDetail(reply, alerts.at(-1));
  else showNote(open && open !== "first" ? "No event has had this key, or it has expired or closed." : "Choose a key to see its posterior.");
}

function show(answer, asked) {
  const { rows, total, parameters } = answer;
  if (!rows.length && asked.offset) return change({ from: Math.max(total - asked.limit, 0) });
  [reply, answered, drawn] = [answer, asked, null];
  table.classList.remove("is-stale");
  byId("parameter-choice").hidden = parameters.length < 2;
  showSorting();
  draw();
  const end = asked.offset + rows.length;
  setText(byId("range"), total ? `${whole(asked.offset + 1)}–${whole(end)} of ${whole(total)}` : "");
  byId("previous").setAttribute("aria-disabled", !asked.offset);
  byId("next").setAttribute("aria-disabled", end >= total);
  const why = asked.search ? `No key matches “${asked.search}”.` : "No key is current: all have expired or closed.";
  setNote(byId("no-keys"), !total && why);
  if (landing !== null) focusLine([...table.tBodies[0].rows].at(landing));
  landing = null;
}

function fail(refusal, asked) {
  // A bookmark may name a parameter or a column that this model lacks.
  if (refusal.status === 400 && (asked.parameter || asked.sort !== "n:desc")) {
    return change({ parameter: null, sort: null });
  }
  table.classList.remove("is-stale");
  clear(refusal.message);
}

function clear(why) {
  reply = answered = null;
  table.tBodies[0].replaceChildren();
  setText(byId("range"), "");
  setNote(byId("no-keys"), why);
  showNote("Choose a key to see its posterior.");
}

const sortedColumns = () => [reply.key_names[0], "n", "mean", undefined, "lower"];

/** The controls and the headings say how the rows on show are sorted, even if another way was asked for. */
function showSorting() {
  const { sort } = answered;
  setOptions(byId("parameter"), reply.parameters, reply.parameter);
  const names = reply.key_names;
  const ways = (column, label, down, up) => [[`${column}:desc`, `${label}${down}`], [`${column}:asc`, `${label}${up}`]];
  const options = [
    ...ways("n", "", "Most events", "Fewest events"),
    ...ways("mean", "", "Highest estimate", "Lowest estimate"),
    ...ways("lower", "", "Highest lower bound", "Lowest lower bound"),
    ...ways("upper", "", "Highest upper bound", "Lowest upper bound"),
    ...ways("sd", "", "Least certain", "Most certain"),
    ...ways("last_event", "", "Latest event", "Longest silent"),
    ...names.flatMap((name) => ways(name, name, ", descending", ", ascending").reverse()),
  ];
  if (!options.some(([value]) => value === sort)) options.push([sort, sort]);
  setOptions(byId("sort"), options, sort);
  const heads = table.tHead.rows[0].cells;
  setText(heads[0].firstChild, names.join(" · ") || "Key");
  setText(heads[2].firstChild, new Map(reply.parameters).get(reply.parameter) ?? "");
  setText(heads[4].firstChild, `${percent(reply.level)} interval`);
  sortedColumns().forEach((column, place) => {
    const way = { [`${column}:asc`]: "ascending", [`${column}:desc`]: "descending" }[sort];
    if (way) heads[place].setAttribute("aria-sort", way);
    else heads[place].removeAttribute("aria-sort");
  });
}

function turn(pages, row = null) {
  if (byId(pages > 0 ? "next" : "previous").getAttribute("aria-disabled") !== "false") return;
  landing = row;
  change({ from: Math.max(offset() + pages * pageSize(), 0) });
}

function close() {
  const key = reply?.detail ? JSON.stringify(reply.detail.key) : state.key;
  change({ key: null }, { step: true });
  focusKey(key);
}

table.tHead.addEventListener("click", ({ target }) => {
  const place = target.closest("th").cellIndex;
  const column = reply && sortedColumns()[place];
  if (!column) return;
  const [first, second] = place ? ["desc", "asc"] : ["asc", "desc"];
  change({ sort: `${column}:${state.sort === `${column}:${first}` ? second : first}`, from: null });
});

table.tBodies[0].addEventListener("click", ({ target }) => {
  const line = target.closest("tr");
  focusLine(line);
  change({ key: keyOf(line) }, { step: keyOf(line) !== state.key });
  if (narrow.matches) byId("detail-key").focus();
});

table.tBodies[0].addEventListener("keydown", (event) => {
  const line = event.target.closest("tr");
  const action = {
    ArrowDown: () => (line.nextSibling ? focusLine(line.nextSibling) : turn(1, 0)),
    ArrowUp: () => (line.previousSibling ? focusLine(line.previousSibling) : turn(-1, -1)),
    PageDown: () => turn(1, 0),
    PageUp: () => turn(-1, 0),
    Home: () => focusLine(line.parentNode.firstChild),
    End: () => focusLine(line.parentNode.lastChild),
  }[event.key];
  if (!action || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  action();
});

byId("search").addEventListener("input", ({ target }) => {
  clearTimeout(typing);
  typing = setTimeout(() => {
    typing = null;
    change({ search: target.value, from: null });
  }, TYPING_MS);
});

byId("search").addEventListener("keydown", (event) => {
  if (event.key !== "ArrowDown" && event.key !== "Enter") return;
  event.preventDefault();
  if (typing || table.classList.contains("is-stale")) landing = 0;
  focusLine(table.tBodies[0].firstChild);
});

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  if (view.hidden || state.view || event.ctrlKey || event.metaKey || isTyping) return;
  if (event.key === "Escape" && state.key) close();
  if (event.key !== "/") return;
  event.preventDefault();
  if (narrow.matches && state.key) close();
  byId("search").focus();
  byId("search").select();
});

byId("parameter").addEventListener("change", ({ target }) => change({ parameter: target.value }));
byId("sort").addEventListener("change", ({ target }) => change({ sort: target.value, from: null }));
byId("previous").addEventListener("click", () => turn(-1));
byId("next").addEventListener("click", () => turn(1));
byId("close-detail").addEventListener("click", close);

new ResizeObserver(() => {
  if (view.hidden) return;
  // Drawing may change the size that is being reported.
  requestAnimationFrame(() => (pageSize() === limit ? reply && draw() : change({})));
}).observe(byId("scroller"));
