// Asks for the server's status each second, and shows the view that suits the chosen model.

import { Refusal, get, hasToken, setToken, takeTokenFromUrl } from "./api.js";
import { byId, setNote, setOptions, setText } from "./dom.js";
import * as experiments from "./experiments.js";
import { dates } from "./format.js";
import * as posteriors from "./posteriors.js";
import { refreshRejects } from "./rejects.js";
import { change, onChange, state } from "./state.js";
import { showTiles } from "./tiles.js";

const POLL_MS = 1000;
const PATIENCE_MS = 8000;
const THEME = "streambayes-theme";

/** The first whose `suits` holds is shown. Each is the element of that id. */
const VIEWS = [
  { id: "empty", suits: (model) => !model.counts.used, refresh: showCommands },
  { id: "posteriors", suits: (model) => model.has_snapshot, refresh: posteriors.refresh },
  { id: "experiments", suits: () => true, refresh: experiments.refresh },
];

let status, heardAt, timer;
let isPaused = false;

function reveal(id) {
  for (const section of document.querySelector("main").children) section.hidden = section.id !== id;
  byId("tiles").hidden = byId("pause").hidden = id === "sign-in";
}

function showLink(text, tone, trouble) {
  setText(byId("link"), text);
  byId("link").dataset.tone = tone;
  setNote(byId("trouble"), trouble);
}

function render() {
  if (!status) return;
  const { models } = status;
  if (!/^\d+$/.test(state.model) || !models[state.model]) return change({ model: null });
  const model = models[state.model];
  document.title = `${model.title} · streambayes`;
  setText(byId("title"), model.title);
  byId("title").classList.toggle("unseen", models.length > 1);
  byId("model").hidden = models.length < 2;
  setOptions(byId("model"), models.map(({ title }, number) => [String(number), title]), state.model);
  const view = VIEWS.find(({ suits }) => suits(model));
  reveal(view.id);
  showTiles(status, model);
  // A server that has restarted counts its versions anew.
  view.refresh(`${status.started} ${status.version}`);
  refreshRejects(status);
}

function showCommands() {
  const url = new URL(".", location).href.slice(0, -1);
  const token = hasToken() ? ' -H "Authorization: Bearer $STREAMBAYES_TOKEN"' : "";
  setText(byId("with-curl"), `curl${token} --data-binary @events.jsonl ${url}/events`);
  setText(byId("with-send"), `streambayes send events.parquet ${url}`);
}

async function poll() {
  clearTimeout(timer);
  if (isPaused || (document.hidden && status)) return;
  const outcome = await get("status", {}, AbortSignal.timeout(PATIENCE_MS)).catch((error) => error);
  clearTimeout(timer);
  if (isPaused) return;
  const isLocked = outcome instanceof Refusal && outcome.status === 401;
  document.body.classList.toggle("is-lost", outcome instanceof Error && !isLocked);
  if (isLocked) return askForToken();
  timer = setTimeout(poll, POLL_MS);
  if (outcome instanceof Error) {
    const why = outcome instanceof Refusal ? outcome.message : "The server does not answer.";
    const since = heardAt ? ` What is shown is from ${dates(undefined, { timeStyle: "medium" })(heardAt)}.` : "";
    return showLink("Disconnected", "bad", `${why}${since} Trying again.`);
  }
  [status, heardAt] = [outcome, Date.now() / 1000];
  showLink(status.trouble ? "In trouble" : "Live", status.trouble ? "bad" : "good", status.trouble);
  render();
}

function askForToken() {
  status = null;
  byId("rejects").close();
  reveal("sign-in");
  showLink("Locked", "", "");
  setText(byId("token-fault"), hasToken() ? "The server did not take that token." : "");
  byId("token").focus();
}

byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  setToken(byId("token").value);
  byId("token").value = "";
  poll();
});

byId("model").addEventListener("change", ({ target }) => {
  change({ model: target.value, search: null, parameter: null, sort: null, decision: null, from: null, key: null }, { step: true });
});

byId("pause").addEventListener("click", ({ target }) => {
  isPaused = !isPaused;
  setText(target, isPaused ? "Resume" : "Pause");
  if (isPaused) showLink("Paused", "", status?.trouble);
  poll();
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  // Back at the system's own, the page follows it again.
  localStorage.setItem(THEME, (root.dataset.theme = wanted === usual ? "" : wanted));
});

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.addEventListener("visibilitychange", poll);
addEventListener("hashchange", () => {
  takeTokenFromUrl();
  poll();
});
onChange(render);
takeTokenFromUrl();
poll();
