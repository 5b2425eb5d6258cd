// The one time zone in which the page writes every time.

import { byId, setOptions } from "./dom.js";

const STORED = "streambayes-zone";
const own = Intl.DateTimeFormat().resolvedOptions().timeZone;
let shown = own;

export const zone = () => shown;

/** Offers the model's `--timezone`, which is the default if it has one, the reader's own, and UTC. */
export function offerZones(model) {
  const modelZone = model?.zone;
  const stated = modelZone && modelZone !== "UTC" ? [modelZone.replace(/^UTC(?=[-+])/, "")] : [];
  const offered = stated.filter(isKnown);
  // The server draws the charts of experiments, in their own zone.
  const zones = model?.has_snapshot === false ? [offered[0] ?? "UTC"] : [...new Set([...offered, own, "UTC"])];
  shown = zones.find((each) => each === localStorage.getItem(STORED)) ?? zones[0];
  const label = (name) => name.replace(/.*\//, "").replace(/^(?=[-+])/, "UTC").replaceAll("_", " ");
  setOptions(byId("zone"), zones.map((name) => [name, label(name)]), shown);
}

export function chooseZone(name) {
  localStorage.setItem(STORED, name);
}

function isKnown(timeZone) {
  try {
    return Boolean(new Intl.DateTimeFormat("en", { timeZone }));
  } catch {
    return false;
  }
}
