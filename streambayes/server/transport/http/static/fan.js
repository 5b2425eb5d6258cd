// A key's recent values, and its median forecast within nested bands.

import { numberAxis, timeAxis } from "./axes.js";
import { alone, path, runs } from "./chart.js";
import { shape } from "./dom.js";
import { duration, hasBounds, interval, moments, number, percent, resolutionOf } from "./format.js";

// The chart is narrow, and more of the past would leave no room for the forecast.
const [PAST_HORIZONS, FEWEST_PAST] = [2, 24];

export function showFan(chart, reply) {
  const { steps, levels, reason } = reply.detail.forecast;
  const past = reply.detail.forecast.past.slice(-Math.max(PAST_HORIZONS * steps.length, FEWEST_PAST));
  const ahead = steps.map(({ time, median, bands }) => ({ time, value: median, bands, ...bands[0] }));
  const known = ahead.filter((point) => point.value != null);
  if (!known.length) return chart.showNote("Forecast", `There is none: ${reason}.`);
  const points = [...past, ...ahead];
  const values = points.flatMap((point) => [point.value, point.lower, point.upper]).filter((value) => value != null);
  const span = ((ahead.at(-1).time - ahead[0].time) * ahead.length) / (ahead.length - 1);
  const reach = span > 0 ? `${reply.dated ? duration(span, 1) : number(span, Math.min(span / 10, 1))} ahead. ` : "";
  const summary = `${reach}Bands: ${levels.toReversed().map(percent).join(", ")}.`;
  const when = moments(reply);

  chart.show("Forecast", summary, (frame) => {
    const y = frame.up(numberAxis(widen(values), Infinity, { rounded: true, most: Math.max(frame.bottom / frame.character / 6, 3) }));
    const times = widen(points.map((point) => point.time));
    const x = frame.across(reply.dated ? timeAxis(times, frame.room) : numberAxis(times, frame.room));
    const trace = (run, name) => run.map((point) => [x(point.time), y(point[name])]);
    const band = (place) => {
      const stretches = runs(ahead.map(({ time, bands }) => ({ time, ...bands[place] })), hasBounds);
      const outline = (run) => path([...trace(run, "upper"), ...trace(run, "lower").reverse()]);
      return [
        shape("path", { class: "fan", d: stretches.map(outline).join("") }),
        shape("path", { class: "whisker", d: alone(stretches).map((point) => outline([point])).join("") }),
      ];
    };
    const line = (some, kind) => {
      const stretches = runs(some, (point) => point.value != null);
      const dots = trace(alone(stretches), "value").map(([cx, cy]) => shape("circle", { class: `point ${kind}`, cx, cy, r: frame.character * 0.3 }));
      return [shape("path", { class: `line ${kind}`, d: stretches.map((run) => path(trace(run, "value"))).join("") }), ...dots];
    };
    const describe = (point) => (point.bands ? `${number(point.value, resolutionOf(point))} (${interval(point)})` : number(point.value, resolutionOf(known[0])));
    return {
      shapes: [...levels.flatMap((_, place) => band(place)), ...line(past, "past"), ...line(ahead, "median")],
      stops: points.map((point) => ({ x: x(point.time), text: `${describe(point)}, ${when(point.time)}` })),
    };
  });
}

/** The range of some numbers, with some room if they are all equal. */
function widen(values) {
  const [low, high] = [Math.min(...values), Math.max(...values)];
  const margin = high > low ? 0 : Math.min(Math.abs(low) / 10, 3600) || 1;
  return [low - margin, high + margin];
}
