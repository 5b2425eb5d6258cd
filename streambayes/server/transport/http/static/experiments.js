// The view of A/B tests: a list by decision, and one experiment as the server has worded and drawn it.

import { Source } from "./api.js";
import { byId, element, setNote, setOptions, setText, shape } from "./dom.js";
import { whole } from "./format.js";
import { change, state } from "./state.js";

const PAGE = 50;
const view = byId("experiments");
const [list, search, detail] = ["tests", "test-search", "test-body"].map(byId);
const listing = new Source("dashboard/experiments", showList, ({ message }) => {
  setNote(byId("no-tests"), message);
});
const one = new Source("dashboard/experiment", showOne, ({ message }) => {
  showOne({ nodes: [["p", { class: "note" }, message]] });
});
let version, reply;

const offset = () => Math.max(parseInt(state.from) || 0, 0);
const capital = (word) => word[0].toUpperCase() + word.slice(1);

export function refresh(latest = version) {
  version = latest;
  if (search.value !== state.search) search.value = state.search;
  const { model, decision } = state;
  const asked = { model, search: state.search, decision, offset: offset(), limit: PAGE };
  if (listing.ask(asked, version)) reply = null;
  showChosen();
}

/** Until an experiment is chosen, the first is shown. */
function showChosen() {
  const key = state.key || reply?.rows[0]?.key;
  for (const button of list.querySelectorAll("button")) {
    button.setAttribute("aria-current", button.value === key);
  }
  if (key) return one.ask({ model: state.model, key }, version);
  one.cancel();
  if (reply) showOne({ nodes: [] });
}

function showList(answer, asked) {
  reply = answer;
  const { rows, total, counts } = reply;
  if (!rows.length && asked.offset) return change({ from: null });
  const choices = Object.entries(counts).map(([word, n]) => [word, `${capital(word)} (${whole(n)})`]);
  setOptions(byId("test-decision"), [["", "All decisions"], ...choices], state.decision);
  const end = asked.offset + rows.length;
  setText(byId("test-range"), total ? `${whole(asked.offset + 1)}–${whole(end)} of ${whole(total)}` : "");
  byId("test-previous").setAttribute("aria-disabled", !asked.offset);
  byId("test-next").setAttribute("aria-disabled", end >= total);
  setNote(byId("no-tests"), !total && "No experiment matches.");
  const focused = list.contains(document.activeElement) && document.activeElement.value;
  list.replaceChildren(...rows.map(line));
  [...list.querySelectorAll("button")].find(({ value }) => value === focused)?.focus({ preventScroll: true });
  showChosen();
}

function line({ key, title, outcomes, headline }) {
  const badges = outcomes.map((outcome) => element("b", `badge ${outcome}`, capital(outcome)));
  const name = element("strong", "", title || "The experiment");
  const button = element("button", "", ...badges, name, element("span", "quiet", headline));
  button.value = key;
  return element("li", "", button);
}

/** A node is text, or a tag's name, its attributes and its children. */
function built(node, isDrawing = false) {
  if (typeof node === "string") return node;
  const [name, attributes, ...rest] = node;
  const children = rest.map((child) => built(child, isDrawing || name === "svg"));
  if (isDrawing || name === "svg") return shape(name, attributes, ...children);
  const made = element(name, "", ...children);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, value);
  return made;
}

/** Parts that are the same stay, so that a selection or the focus is not disturbed. What is open stays so. */
function showOne({ nodes }) {
  const shown = [...detail.children];
  nodes.map((node) => built(node)).forEach((part, place) => {
    if (shown[place]?.open && part.matches("details")) part.open = true;
    if (!shown[place]) detail.append(part);
    else if (!shown[place].isEqualNode(part)) shown[place].replaceWith(part);
  });
  for (const part of shown.slice(nodes.length)) part.remove();
}

function turn(button, pages) {
  if (button.getAttribute("aria-disabled") === "false") change({ from: Math.max(offset() + pages * PAGE, 0) });
}

list.addEventListener("click", ({ target }) => {
  const key = target.closest("button")?.value;
  if (!key) return;
  change({ key }, { step: key !== state.key });
  detail.scrollTop = 0;
  detail.scrollIntoView({ block: "nearest" });
});

list.addEventListener("keydown", (event) => {
  const way = { ArrowDown: "nextSibling", ArrowUp: "previousSibling" }[event.key];
  if (!way) return;
  event.preventDefault();
  event.target.closest("li")?.[way]?.firstChild.focus();
});

addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input, select");
  if (view.hidden || state.view || event.key !== "/" || event.ctrlKey || event.metaKey || isTyping) return;
  event.preventDefault();
  search.focus();
});

search.addEventListener("input", () => change({ search: search.value, from: null, key: null }));
byId("test-decision").addEventListener("change", ({ target }) => change({ decision: target.value, from: null, key: null }));
byId("test-previous").addEventListener("click", ({ target }) => turn(target, -1));
byId("test-next").addEventListener("click", ({ target }) => turn(target, 1));
