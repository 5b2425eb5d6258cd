// A key's estimate and interval over time, or window by window.

import { numberAxis, rangeOf, timeAxis } from "./axes.js";
import { alone, path, runs } from "./chart.js";
import { byId, setText, shape } from "./dom.js";
import { duration, hasBounds, interval, moments, number, plural, resolutionOf } from "./format.js";
import { change, state } from "./state.js";

const HEADINGS = { wall: "History", events: "History, in event time", windows: "By window" };
const RECENT_SECONDS = 3600;
const MOST_DOTS = 40;

export function showHistory(chart, reply) {
  const { axis } = reply.detail.history;
  const points = choosePoints(reply.detail.history);
  const isWindowed = axis === "windows";
  const clock = axis === "wall" ? { dated: true } : reply;
  const [values, times] = [rangeOf(points), [points[0]?.time, points.at(-1)?.time]];
  if (!values || !(times[1] > times[0])) {
    const note = isWindowed ? "A second window will start the line." : "It is recorded from now on, as events arrive.";
    return chart.showNote(HEADINGS[axis], note);
  }
  const span = times[1] - times[0];
  const extent = clock.dated ? duration(span) : number(span);
  const withGaps = isWindowed ? markGaps(points) : points;
  const summary = isWindowed ? `${plural(points.length, "window")}${withGaps.length > points.length ? " with events" : ""}.` : `The last ${extent}.`;
  const when = moments(clock);
  // A sample says nothing of when the estimate moved, so it holds until the next.
  const drawn = isWindowed ? withGaps : points.flatMap((point, i) => [point, { ...point, time: points[i + 1]?.time ?? point.time }]);

  chart.show(HEADINGS[axis], summary, (frame) => {
    const y = frame.up(numberAxis(values, Infinity, { rounded: true, most: Math.max(frame.bottom / frame.character / 6, 3) }));
    const padded = isWindowed ? [times[0] - span / 50, times[1] + span / 50] : times;
    const x = frame.across(clock.dated ? timeAxis(padded, frame.room) : numberAxis(padded, frame.room));
    const trace = (run, name) => run.map((point) => [x(point.time), y(point[name])]);
    const [bands, lines] = [runs(drawn, hasBounds), runs(drawn, (point) => point.mean != null)];
    const known = lines.flat();
    const dots = new Set(isWindowed && known.length <= MOST_DOTS ? known : [...alone(lines), ...known.slice(-1)]);
    const changes = reply.detail.changes.map(({ at, found }) => (axis === "wall" ? found : at));
    const shapes = [
      shape("path", { class: "band", d: bands.map((run) => path([...trace(run, "upper"), ...trace(run, "lower").reverse()])).join("") }),
      shape("path", { class: "whisker", d: alone(bands).map((point) => path([...trace([point], "upper"), ...trace([point], "lower")])).join("") }),
      ...changes.map((at) => frame.upright("change", x(at))),
      shape("path", { class: "line", d: lines.map((run) => path(trace(run, "mean"))).join("") }),
      ...trace([...dots], "mean").map(([cx, cy]) => shape("circle", { class: "point", cx, cy, r: frame.character * 0.45 })),
    ];
    const stops = withGaps.map((point) => ({
      x: x(point.time),
      text: point.from == null ? `${number(point.mean, resolutionOf(point))} (${interval(point)}), ${when(point.time)}` : `No events from ${when(point.from)}`,
    }));
    return { shapes, stops };
  });
}

/** The last hour's samples, unless the reader has asked for all. */
function choosePoints({ axis, points }) {
  // The last point is the present, which may come long after the last event.
  const start = points.at(-2)?.recorded - RECENT_SECONDS;
  const first = axis === "windows" ? 0 : Math.max(points.findLastIndex((point) => point.recorded < start), 0);
  byId("span").hidden = !first;
  setText(byId("span"), state.span ? "Show recent" : "Show all");
  return points.slice(state.span ? 0 : first);
}

/** Adds a point without an estimate wherever windows had no events. */
function markGaps(points) {
  return points.flatMap((point, i) => {
    const next = points[i + 1]?.time;
    return next > point.end ? [point, { time: (point.time + next) / 2, from: point.end }] : [point];
  });
}

byId("span").addEventListener("click", () => change({ span: state.span ? null : "all" }));
