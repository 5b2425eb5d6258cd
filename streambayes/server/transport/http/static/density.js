// A key's posterior, from the probability below each of some edges.

import { numberAxis } from "./axes.js";
import { path } from "./chart.js";
import { shape } from "./dom.js";
import { number, percent } from "./format.js";

export function showDensity(chart, { density, parameter, level }, row, hasFaded) {
  const heading = `Posterior of ${parameter}`;
  if (!density) {
    const isExact = row.lower != null && row.lower === row.upper;
    return chart.showNote(heading, isExact ? "It is known exactly." : hasFaded ? "Its events have faded." : "There is no posterior yet.");
  }
  const { below, discrete } = density;
  // A count's bar is centred on it.
  const edges = density.edges.map((edge) => edge + (discrete ? 0.5 : 0));
  const bins = edges.slice(1).map((end, i) => {
    const height = Math.max(below[i + 1] - below[i], 0) / (end - edges[i]);
    return { start: edges[i], end, height, below: below[i + 1] };
  });
  // A density may be infinite at the end of its range.
  const body = bins.filter((bin) => discrete || (bin.below > 0.03 && bin.below < 0.97));
  const peakOf = (some) => Math.max(...some.map((bin) => bin.height));
  const peak = Math.min(peakOf(bins), 1.5 * peakOf(body.length ? body : bins));
  const range = [edges[0], edges.at(-1)];

  chart.show(heading, `${percent(level)} is shaded.`, (frame) => {
    const y = frame.up({ ticks: [], share: (height) => height / peak });
    const x = frame.across(numberAxis(range, frame.room, { finest: discrete ? 1 : 0 }));
    const outline = bins.flatMap(({ start, end, height }) =>
      (discrete ? [start, end] : [(start + end) / 2]).map((value) => [x(value), y(height)]),
    );
    const area = path([[outline[0][0], frame.bottom], ...outline, [outline.at(-1)[0], frame.bottom]]);
    const [from, to] = [x(row.lower - discrete / 2), x(row.upper + discrete / 2)];
    const within = { x: from, width: to - from, height: frame.bottom };
    within.viewBox = `${from} 0 ${to - from} ${frame.bottom}`;
    const shapes = [
      shape("path", { class: "tail", d: area }),
      shape("svg", within, shape("path", { class: "band", d: area })),
      shape("path", { class: "line", d: path(outline) }),
    ];
    const central = bins.find((bin) => row.mean != null && bin.start <= row.mean && row.mean <= bin.end);
    if (central) shapes.push(frame.upright("centre", x(row.mean), y(central.height)));
    const stops = density.edges.slice(1).map((edge, i) => {
      const value = number(edge, discrete ? 1 : (range[1] - range[0]) / 200);
      return { x: x(edge), text: `P(above ${value}) = ${(100 * (1 - below[i + 1])).toFixed(1)}%` };
    });
    return { shapes, stops };
  });
}
