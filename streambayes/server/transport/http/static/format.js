// Numbers and times, with as many digits as they deserve.

import { zone } from "./zone.js";

const LOCALE = "en-US";
const compacter = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumSignificantDigits: 3 });
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export const whole = (value) => Math.round(value).toLocaleString(LOCALE);
export const compact = (value) => (value < 1e5 ? whole(value) : compacter.format(value));
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (share) => `${+(100 * share).toPrecision(6)}%`;

/** The last digit shown is worth no more than `resolution`. */
export function number(value, resolution) {
  if (value == null) return "–";
  const size = Math.abs(value);
  const step = resolution > 0 && resolution < Infinity ? resolution : size / 1000 || 1;
  const decimals = Math.ceil(-Math.log10(step) - 1e-9);
  let text;
  if (size === 0 && decimals > 6) {
    text = "0";
  } else if (decimals > 12 || (decimals > 6 && size < 1e-3) || size >= 1e15 || decimals < -7) {
    const digits = clamp(Math.floor(Math.log10(size)) + decimals, 1, 15);
    text = size ? value.toExponential(digits).replace("e+", "e") : "0";
  } else {
    const digits = Math.max(decimals, 0);
    const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
    text = value.toLocaleString(LOCALE, { ...options, signDisplay: "negative" });
  }
  return text.replaceAll("-", "−");
}

export const hasBounds = (row) => row.lower != null && row.upper != null;

/** Enough to tell a row's bounds from each other, and the smaller from 0 where it cannot be that. */
export function resolutionOf(row) {
  if (!hasBounds(row)) return undefined;
  const width = row.upper - row.lower;
  if (Number.isInteger(row.lower) && Number.isInteger(row.upper) && width < 30) return 1;
  return (row.lower > 0 ? Math.min(width, Math.max(row.lower * 2, width / 1e4)) : width) / 30;
}

export function interval(row, resolution = resolutionOf(row)) {
  if (hasBounds(row)) return [row.lower, row.upper].map((bound) => number(bound, resolution)).join(" to ");
  if (row.lower != null) return `at least ${number(row.lower, resolution)}`;
  return row.upper == null ? "–" : `at most ${number(row.upper, resolution)}`;
}

export function duration(seconds, finest = 0.1) {
  const size = Math.abs(seconds);
  const units = [[31557600, "years"], [86400, "days"], [3600, "h"], [60, "min"]];
  const [length, unit] = units.find(([each]) => size >= 2 * each) ?? [1, "s"];
  return `${number(seconds / length, size / length < 10 ? finest : 1)} ${unit}`;
}

/** A formatter of seconds since 1970, in the page's zone. */
export function dates(options, locale = "en-GB") {
  const formatter = new Intl.DateTimeFormat(locale, { ...options, timeZone: zone() });
  return (seconds) => (Math.abs(seconds) < 8e12 ? formatter.format(seconds * 1000) : String(seconds));
}

const formatters = new Map();

/** A moment with its zone. The day is left out if it is that of `now`. */
function moment(seconds, now) {
  if (!formatters.has(zone())) {
    formatters.set(zone(), [dates({ dateStyle: "medium" }), dates({ timeStyle: "short" }), dates({ timeStyle: "medium" }), dates({ timeZoneName: "short" }, LOCALE)]);
  }
  const [day, minute, second, named] = formatters.get(zone());
  const clock = seconds % 60 ? second : minute;
  const isToday = now !== undefined && day(now) === day(seconds);
  return `${isToday ? "" : `${day(seconds)}, `}${clock(seconds)} ${named(seconds).split(" ").at(-1).replace("GMT", "UTC")}`;
}

const plain = (value) => value.toLocaleString(LOCALE, { maximumSignificantDigits: 15 });

/** How a reply's event times are written: as moments, or as the data's own numbers. */
export const moments = ({ dated }) => (dated ? moment : plain);

// A model without event times goes by the wall clock.
const isInSeconds = ({ dated, timed }) => dated || !timed;
export const lastEvent = (reply, key, now) => moments({ dated: isInSeconds(reply) })(key.last_event, now);
export const idleTime = (reply, key) => (isInSeconds(reply) ? duration(key.idle, 1) : number(key.idle, Math.min(key.idle / 10, 1)));
