// The view of an engine: searching, sorting and paging its keys, and opening one.

import { Source } from "./api.js";
import { refreshDetail } from "./detail.js";
import { byId, rem, setNote, setOptions, setText } from "./dom.js";
import { percent, whole } from "./format.js";
import { change, state } from "./state.js";
import { focusKey, focusLine, keyOf, markShown, showRows } from "./table.js";

const ROW_REM = 2.15;
const TYPING_MS = 120;
const view = byId("posteriors");
const table = byId("keys");
const narrow = matchMedia("(max-width: 980px)");
const source = new Source("dashboard/keys", show, fail);
let version, reply, typing;
/** The row that takes the focus when the next page comes. */
let landing = null;

const offset = () => Math.max(parseInt(state.from) || 0, 0);

function pageSize() {
  const fitting = Math.floor(byId("scroller").clientHeight / (ROW_REM * rem())) - 1;
  return narrow.matches ? 25 : Math.min(Math.max(fitting, 5), 200);
}

export function refresh(latest = version) {
  version = latest;
  view.classList.toggle("is-open", Boolean(state.key));
  byId("close-detail").hidden = !state.key;
  if (!typing && byId("search").value !== state.search) byId("search").value = state.search;
  const { model, search, parameter, sort } = state;
  const asked = { model, search, parameter, sort, offset: offset(), limit: pageSize() };
  if (source.ask(asked, version)) table.classList.add("is-stale");
  showKey();
}

/** Until a key is chosen, a wide screen shows the first. */
function showKey() {
  const isFresh = !table.classList.contains("is-stale");
  const first = !narrow.matches && reply?.rows.length ? JSON.stringify(reply.rows[0].key) : "";
  markShown(state.key || first);
  if (state.key || isFresh) refreshDetail(state, state.key || first, version);
}

function show(answer, asked) {
  reply = answer;
  const { rows, total, parameters } = reply;
  if (!rows.length && asked.offset) return change({ from: Math.max(total - asked.limit, 0) });
  table.classList.remove("is-stale");
  byId("parameter-choice").hidden = parameters.length < 2;
  setOptions(byId("parameter"), parameters.map((name) => [name, name]), reply.parameter);
  showSorting();
  showRows(reply);
  const end = asked.offset + rows.length;
  setText(byId("range"), total ? `${whole(asked.offset + 1)}–${whole(end)} of ${whole(total)}` : "");
  byId("previous").setAttribute("aria-disabled", !asked.offset);
  byId("next").setAttribute("aria-disabled", end >= total);
  const why = asked.search ? `No key matches “${asked.search}”.` : "No key is current: all have expired or closed.";
  setNote(byId("no-keys"), !total && why);
  if (landing !== null) focusLine([...table.tBodies[0].rows].at(landing));
  landing = null;
  showKey();
}

function fail(refusal, asked) {
  // A bookmark may name a parameter or a column that this model lacks.
  if (refusal.status === 400 && (asked.parameter || asked.sort !== "n:desc")) {
    return change({ parameter: null, sort: null });
  }
  table.classList.remove("is-stale");
  table.tBodies[0].replaceChildren();
  setText(byId("range"), "");
  setNote(byId("no-keys"), refusal.message);
}

const sortedColumns = () => [reply.key_names[0], "n", "mean", undefined, "lower"];

function showSorting() {
  const names = reply.key_names;
  const ways = (column, label, down, up) => [[`${column}:desc`, `${label}${down}`], [`${column}:asc`, `${label}${up}`]];
  const options = [
    ...ways("n", "", "Most events", "Fewest events"),
    ...ways("mean", "", "Highest mean", "Lowest mean"),
    ...ways("lower", "", "Highest lower bound", "Lowest lower bound"),
    ...ways("upper", "", "Highest upper bound", "Lowest upper bound"),
    ...ways("sd", "", "Least certain", "Most certain"),
    ...names.flatMap((name) => ways(name, name, ", descending", ", ascending").reverse()),
  ];
  if (!options.some(([value]) => value === state.sort)) options.push([state.sort, state.sort]);
  setOptions(byId("sort"), options, state.sort);
  const heads = table.tHead.rows[0].cells;
  setText(heads[0].firstChild, names.join(" · ") || "Key");
  setText(heads[4].firstChild, `${percent(reply.level)} interval`);
  sortedColumns().forEach((column, place) => {
    const way = { [`${column}:asc`]: "ascending", [`${column}:desc`]: "descending" }[state.sort];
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
  const { key } = state;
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
  refresh();
  // Drawing may change the size that is being reported.
  if (reply) requestAnimationFrame(() => showRows(reply));
}).observe(byId("scroller"));
