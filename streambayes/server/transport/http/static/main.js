// Asks for the server's status and alerts each second, and shows the view that suits the chosen model.

import { firingCount, getAlerts, showAlerts } from "./alerts.js";
import { Refusal, get, hasToken, setToken, takeTokenFromUrl } from "./api.js";
import { byId, setNote, setOptions, setText } from "./dom.js";
import * as experiments from "./experiments.js";
import { moments, whole } from "./format.js";
import * as posteriors from "./posteriors.js";
import { refreshRejects } from "./rejects.js";
import { change, onChange, state } from "./state.js";
import { showTiles } from "./tiles.js";
import { chooseZone, offerZones } from "./zone.js";

const POLL_MS = 1000;
/** A hidden tab still asks, since its title shows what is firing. */
const HIDDEN_POLL_MS = 10_000;
const PATIENCE_MS = 8000;
/** Keys are read anew this often even without events, since their silence grows. */
const STALE_SECONDS = 15;
const THEME = "streambayes-theme";

/** The first whose `suits` holds is shown. Each is the element of that id. */
const VIEWS = [
  { id: "gone", suits: (model) => !model, refresh: showGone },
  { id: "empty", suits: (model) => !model.counts.used, refresh: showCommands },
  { id: "posteriors", suits: (model) => model.has_snapshot, refresh: posteriors.refresh },
  { id: "experiments", suits: () => true, refresh: experiments.refresh },
];

let status, alerts, timer;
let [isPaused, isLost] = [false, false];
let polls = 0;

function reveal(id) {
  for (const section of document.querySelector("main").children) section.hidden = section.id !== id;
  byId("zone").hidden = byId("pause").hidden = id === "sign-in";
  byId("tiles").hidden = id === "sign-in" || id === "gone";
}

function showLink(text, tone, trouble) {
  setText(byId("link"), text);
  byId("link").dataset.tone = tone;
  setNote(byId("trouble"), trouble);
}

const shownMoment = () => moments({ dated: true })(status.now, Date.now() / 1000);

function render() {
  if (!status) return;
  const { models } = status;
  const model = models.find(({ name }) => name === state.model);
  // The URL holds a name, since a reload may move the models.
  const numbered = !model && /^\d*$/.test(state.model) && models[Number(state.model)];
  if (numbered) return change({ model: numbered.name });
  offerZones(model);
  showHeader(model);
  const view = VIEWS.find(({ suits }) => suits(model));
  reveal(view.id);
  setNote(byId("warnings"), status.warnings.join("\n"));
  if (model) showTiles(status, model);
  if (document.hidden && polls > 1 && !isPaused) return;
  // A server that has restarted counts its versions anew.
  view.refresh([status.started, status.version, Math.floor(status.now / STALE_SECONDS)].join(), isLost);
  refreshRejects(status, model);
}

function showHeader(model) {
  const { models, trouble } = status;
  const label = ({ name, title }) => (models.length === 1 && name === "0" ? title : `${name}: ${title}`);
  const [title, hasChoice] = [model ? label(model) : state.model, models.length > 1 || !model];
  showAlerts(alerts, status);
  const news = isLost ? "Disconnected" : firingCount() && `${whole(firingCount())} firing`;
  document.title = `${news ? `(${news}${isPaused ? ", paused" : ""}) ` : ""}${title} · streambayes`;
  setText(byId("title"), title);
  byId("title").classList.toggle("unseen", hasChoice);
  byId("model").hidden = !hasChoice;
  const options = models.map((each) => [each.name, label(each)]);
  setOptions(byId("model"), model ? options : [[state.model, "Choose a model"], ...options], state.model);
  if (isLost) return;
  if (isPaused) showLink(`Paused at ${shownMoment()}`, "", trouble);
  else showLink(trouble ? "In trouble" : "Live", trouble ? "bad" : "good", trouble);
}

function showGone() {
  setText(byId("gone").querySelector("h2"), `The server has no model “${state.model}”`);
}

function showCommands() {
  const url = new URL(".", location).href.slice(0, -1);
  const token = hasToken() ? ' -H "Authorization: Bearer $STREAMBAYES_TOKEN"' : "";
  setText(byId("with-curl"), `curl${token} --data-binary @events.jsonl ${url}/events`);
  setText(byId("with-send"), `streambayes send events.parquet ${url}`);
}

/** While the page is paused, this asks once, and the whole page moves to that moment. */
async function poll() {
  clearTimeout(timer);
  const [own, signal] = [++polls, AbortSignal.timeout(PATIENCE_MS)];
  const outcome = await Promise.all([get("status", {}, signal), getAlerts(signal)]).catch((error) => error);
  if (own !== polls) return;
  const isLocked = outcome instanceof Refusal && outcome.status === 401;
  isLost = outcome instanceof Error && !isLocked;
  document.body.classList.toggle("is-lost", isLost);
  if (isLocked) return askForToken();
  if (!isPaused || isLost) timer = setTimeout(poll, document.hidden ? HIDDEN_POLL_MS : POLL_MS);
  if (isLost) {
    const why = outcome instanceof Refusal ? outcome.message : "The server does not answer.";
    showLink("Disconnected", "bad", `${why}${status ? ` What is shown is from ${shownMoment()}.` : ""} Trying again.`);
  } else {
    [status, alerts] = outcome;
  }
  render();
}

function askForToken() {
  status = null;
  byId("rejects").close();
  byId("alerts").hidden = byId("warnings").hidden = true;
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
  poll();
});

byId("zone").addEventListener("change", ({ target }) => {
  chooseZone(target.value);
  change({});
});

byId("theme").addEventListener("click", () => {
  const root = document.documentElement;
  const usual = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const wanted = (root.dataset.theme || usual) === "dark" ? "light" : "dark";
  // Back at the system's own, the page follows it again.
  localStorage.setItem(THEME, (root.dataset.theme = wanted === usual ? "" : wanted));
});

document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
document.addEventListener("visibilitychange", () => isPaused || poll());
addEventListener("hashchange", () => {
  takeTokenFromUrl();
  poll();
});
onChange(() => {
  render();
  if (isPaused) poll();
});
takeTokenFromUrl();
poll();
