// The server's vital signs.

import { path } from "./chart.js";
import { byId, setText } from "./dom.js";
import { compact, duration, moments, number, whole } from "./format.js";

const AVERAGED_SECONDS = 5;

function fill(id, value, detail, tone = "") {
  const tile = byId(id);
  setText(tile.querySelector("strong"), value);
  setText(tile.querySelector("small"), detail);
  tile.title = `${value}: ${detail}`;
  tile.dataset.tone = tone;
}

function others(counts, names) {
  return names.filter((name) => counts[name]).map((name) => `${compact(counts[name])} ${name}`).join(" · ");
}

export function showTiles(status, model) {
  const { counts } = model;
  const sources = Object.values(status.sources);
  showRate(status);
  const used = counts.used < 1e9 ? whole(counts.used) : compact(counts.used);
  fill("used", used, others(counts, ["missing", "filtered", "duplicate"]) || "none missing");
  fill("held", whole(model.keys), model.has_snapshot ? "in memory" : "variants");

  const behind = sources.reduce((sum, source) => sum + (source.behind ?? 0), 0);
  const clock = model.clock ? `clock ${model.dated ? moments(model)(Date.parse(model.clock) / 1000, status.now) : model.clock}` : "no event time";
  fill("lag", model.lag === null ? "–" : duration(model.lag), behind ? `backlog of ${compact(behind)}` : clock);

  const [aside, refused] = [counts.rejected + counts.late, status.refused_for_any_reason];
  const batches = refused && `${compact(refused)} ${refused === 1 ? "batch" : "batches"} refused`;
  const kinds = [batches, others(counts, ["rejected", "late"])].filter(Boolean).join(" · ");
  const tone = kinds || (counts.missing && !counts.used) ? "warn" : "";
  fill("rejected", whole(aside), kinds || (counts.missing ? `${compact(counts.missing)} lacked a value` : "no bad rows"), tone);

  if (status.durable) fill("kept", "On disk", `checkpoint ${duration(status.checkpoint_age)} ago`);
  else fill("kept", "Not kept", "start with --state", "warn");
}

function showRate({ rates, last_batch_age: age }) {
  const averaged = rates.map((_, i) => {
    const recent = rates.slice(Math.max(i + 1 - AVERAGED_SECONDS, 0), i + 1);
    return recent.reduce((sum, rate) => sum + rate) / recent.length;
  });
  const now = averaged.at(-1) ?? 0;
  const since = age === null ? "no batch yet" : age < 5 ? `peak ${compact(Math.max(...rates, 0))}/s` : `idle for ${duration(age)}`;
  fill("rate", `${now && now < 10 ? number(now, 0.1) : compact(now)}/s`, since);
  const peak = Math.max(...averaged) || 1;
  const points = averaged.map((rate, i) => [(100 * i) / Math.max(averaged.length - 1, 1), 40 - (40 * rate) / peak]);
  const [band, line] = byId("rate").querySelectorAll("path");
  band.setAttribute("d", points.length > 1 ? path([[0, 40], ...points, [100, 40]]) : "");
  line.setAttribute("d", path(points));
}
