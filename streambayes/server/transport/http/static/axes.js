// Ranges and ticks.

import { dates, hasBounds, number } from "./format.js";

const DAY = 86400;
const TIME_STEPS = [1, 2, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 43200].concat(
  [1, 2, 7, 14, 30.44, 60.88, 91.31, 182.62, 365.25].map((days) => days * DAY),
);

export function quantile(values, share) {
  return values.toSorted((a, b) => a - b)[Math.floor(share * (values.length - 1))];
}

/** A range with every mean and most intervals, which a few very wide ones cannot squash. */
export function rangeOf(rows) {
  const bounded = rows.filter(hasBounds);
  const centres = rows.map((row) => row.mean ?? row.lower).filter((value) => value != null);
  if (!centres.length) return null;
  let [low, high] = [Math.min(...centres), Math.max(...centres)];
  if (bounded.length) {
    const usual = quantile(bounded.map((row) => row.upper - row.lower), 0.5);
    const reach = Math.max(1.5 * usual, (high - low) / 2);
    low = Math.min(low, Math.max(low - reach, Math.min(...bounded.map((row) => row.lower))));
    high = Math.max(high, Math.min(high + reach, Math.max(...bounded.map((row) => row.upper))));
  }
  const margin = high > low ? 0 : Math.abs(low) / 10 || 1;
  return [low - margin, high + margin];
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least * 0.999);
}

function multiples(low, high, step, shift = 0) {
  const first = Math.ceil((low + shift) / step - 1e-9);
  const count = Math.floor((high + shift) / step + 1e-9) - first + 1;
  return Array.from({ length: Math.min(count, 50) }, (_, index) => (first + index) * step - shift);
}

/** About `room` characters are to be had for the labels. A `rounded` axis ends on ticks. */
export function numberAxis([low, high], room, { rounded = false, most = 8, finest = 0 } = {}) {
  const longest = Math.max(...[low, high].map((end) => number(end, (high - low) / 5).length));
  const count = Math.min(Math.max(room / (longest + 4), 1.5), most);
  const step = Math.max(roundStep((high - low) / count), finest);
  if (rounded) [low, high] = [Math.floor(low / step) * step, Math.ceil(high / step) * step];
  const ticks = multiples(low, high, step).map((value) => ({ value, label: number(value, step) }));
  // Where labels would touch, only the one in the middle is written.
  const isCrowded = (room * step) / (high - low) < Math.max(...ticks.map((tick) => tick.label.length)) + 1;
  if (isCrowded) ticks.forEach((tick, i) => (tick.label = i === ticks.length >> 1 ? tick.label : ""));
  return axis(low, high, ticks);
}

export function timeAxis([low, high], room) {
  const least = (high - low) / Math.max(room / 12, 2);
  const step = TIME_STEPS.find((each) => each >= least) ?? roundStep(least / 31557600) * 31557600;
  const offset = /([-+])(\d\d):(\d\d)/.exec(dates({ timeZoneName: "longOffset" })(high));
  const shift = offset ? `${offset[1]}1` * (offset[2] * 3600 + offset[3] * 60) : 0;
  const clock = dates({ timeStyle: step < 60 ? "medium" : "short" });
  const day = dates(step < 30 * DAY ? { day: "numeric", month: "short" } : { month: "short", year: "numeric" });
  // Summer time and the lengths of months put a tick a little before the date that it stands for.
  const slack = step < 30 * DAY ? 7200 : 5 * DAY;
  const label = (value) => ((value + shift) % DAY && step < DAY ? clock(value) : day(value + slack));
  return axis(low, high, multiples(low, high, step, shift).map((value) => ({ value, label: label(value) })));
}

function axis(low, high, ticks) {
  return { low, high, ticks, share: (value) => (value - low) / (high - low) };
}
