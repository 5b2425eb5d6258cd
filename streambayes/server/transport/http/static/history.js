// A key's mean and interval over time, or window by window.

import { numberAxis, rangeOf, timeAxis } from "./axes.js";
import { path } from "./chart.js";
import { shape } from "./dom.js";
import { duration, hasBounds, interval, moments, number, plural, resolutionOf } from "./format.js";

const HEADINGS = { wall: "Recent history", events: "History, in event time", windows: "By window" };

export function showHistory(chart, reply) {
  const { axis, points } = reply.history;
  const clock = axis === "wall" ? { dated: true } : reply;
  const [values, times] = [rangeOf(points), [points[0]?.time, points.at(-1)?.time]];
  if (!values || !(times[1] > times[0])) {
    const note = axis === "windows" ? "A second window will start the line." : "It is recorded from now on, as events arrive.";
    return chart.showNote(HEADINGS[axis], note);
  }
  const span = times[1] - times[0];
  const extent = clock.dated ? duration(span) : number(span);
  const summary = axis === "windows" ? `${plural(points.length, "window")}.` : `The last ${extent}.`;
  const when = moments(clock);

  chart.show(HEADINGS[axis], summary, (frame) => {
    const y = frame.up(numberAxis(values, Infinity, { rounded: true, most: Math.max(frame.bottom / frame.character / 6, 3) }));
    const x = frame.across(clock.dated ? timeAxis(times, frame.room, clock.zone) : numberAxis(times, frame.room));
    const trace = (run, name) => run.map((point) => [x(point.time), y(point[name])]);
    const bands = runs(points, hasBounds).map((run) => path([...trace(run, "upper"), ...trace(run, "lower").reverse()]));
    const known = points.filter((point) => point.mean != null);
    const lines = runs(points, (point) => point.mean != null).map((run) => path(trace(run, "mean")));
    const dots = trace(known.length > 40 || axis !== "windows" ? known.slice(-1) : known, "mean");
    const changes = axis === "wall" ? [] : reply.changes;
    const shapes = [
      shape("path", { class: "band", d: bands.join("") }),
      ...changes.map((change) => frame.upright("change", x(change.at))),
      shape("path", { class: "line", d: lines.join("") }),
      ...dots.map(([cx, cy]) => shape("circle", { class: "point", cx, cy, r: frame.character * 0.45 })),
    ];
    const stops = points.map((point) => ({
      x: x(point.time),
      text: `${number(point.mean, resolutionOf(point))} (${interval(point)}), ${when(point.time)}`,
    }));
    return { shapes, stops };
  });
}

/** The stretches of successive points that pass a test, so that no line crosses a gap. */
function runs(points, passes) {
  const found = [[]];
  for (const point of points) {
    if (passes(point)) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((run) => run.length);
}
