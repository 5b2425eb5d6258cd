// The rows of keys, with their intervals on one axis. Rows are reused, so that focus stays.

import { numberAxis, quantile, rangeOf } from "./axes.js";
import { byId, element, rem, setKey, setNote, setText } from "./dom.js";
import { hasBounds, idleTime, interval, lastEvent, moments, number, resolutionOf, whole } from "./format.js";

const LEAST_PLOT_REM = 16;
const STACKED_REM = 40;
const table = byId("keys");
const body = table.tBodies[0];
const buttonOf = (line) => line.cells[0].firstChild;
const focused = () => [...body.rows].find((line) => line.contains(document.activeElement));
const lineOf = (key) => [...body.rows].find((line) => keyOf(line) === key);

export const keyOf = (line) => buttonOf(line).dataset.key;

export function showRows(reply) {
  const { rows } = reply;
  const before = focused();
  const [followed, place] = before ? [keyOf(before), before.sectionRowIndex] : [];
  while (body.rows.length > rows.length) body.lastChild.remove();
  while (body.rows.length < rows.length) body.append(newLine());

  const steps = rows.map(resolutionOf).filter((step) => step > 0);
  const common = 2 * quantile(steps, 0.25);
  const texts = rows.map((row) => {
    const resolution = Math.min(common, 8 * resolutionOf(row) || Infinity);
    return [whole(row.n), number(row.mean, resolution), interval(row, resolution)];
  });
  const names = [reply.key_names, ...rows.map((row) => row.key)].map((key) => key.map((part) => part || "empty").join(" · "));
  const heading = Math.min(table.tHead.rows[0].cells[2].textContent.length + 1, 16);
  const widths = [7, Math.max(heading, 6), 12].map((least, i) => widthOf(texts.map((cells) => cells[i]), least, 0.58));
  const marks = rows.map((row) => (row.is_silent ? `silent ${idleTime(reply, row)}` : ""));
  layOut(widthOf(names.map((name, i) => name + (marks[i - 1] ?? "")), 8, 0.66), ...widths);

  const axis = showAxis(rows);
  const when = moments(reply);
  rows.forEach((row, i) => {
    const line = body.rows[i];
    setKey(buttonOf(line), row.key);
    const notes = [row.is_silent && `No event since ${lastEvent(reply, row)}`, row.window_start != null && `The window from ${when(row.window_start)}`];
    line.title = notes.filter(Boolean).join("\n");
    line.classList.toggle("is-silent", row.is_silent);
    setNote(line.cells[0].lastChild, marks[i]);
    [1, 2, 4].forEach((cell, j) => setText(line.cells[cell], texts[i][j]));
    showInterval(line.cells[3].firstChild, row, axis, row.is_silent ? notes[0] : (row.reason ?? "no estimate yet"));
  });
  if (before && rows.length) focusLine(lineOf(followed) ?? body.rows[Math.min(place, rows.length - 1)]);
  else if (before) byId("search").focus();
}

/** `alerts` has those of each row, the firing first. */
export function markAlerts(alerts) {
  [...body.rows].forEach((line, i) => (line.dataset.alert = alerts[i][0]?.state ?? ""));
}

/** The rows take one stop of the Tab key between them. */
export function markShown(key) {
  const stop = focused() ?? lineOf(key) ?? body.rows[0];
  for (const line of body.rows) {
    line.classList.toggle("is-shown", keyOf(line) === key);
    buttonOf(line).setAttribute("aria-current", keyOf(line) === key);
    buttonOf(line).tabIndex = line === stop ? 0 : -1;
  }
}

export function focusLine(line) {
  if (!line) return;
  for (const each of body.rows) buttonOf(each).tabIndex = each === line ? 0 : -1;
  buttonOf(line).focus();
}

export const focusKey = (key) => focusLine(lineOf(key) ?? body.rows[0]);

function newLine() {
  const track = element("div", "track", element("span", "bar"), element("span", "dot"), element("em"));
  const name = element("th", "key", element("button"), element("small"));
  name.scope = "row";
  const cells = [element("td", "count"), element("td", "value"), element("td", "plot", track), element("td", "bounds")];
  return element("tr", "", name, ...cells);
}

const widthOf = (texts, least, each) => 2 + each * Math.max(least, ...texts.map((text) => text.length));

/**
 * In rem. The intervals keep their room, and the bounds and then the counts give way to them.
 * A key is never cut: it wraps, and on a phone it then has a line of its own.
 */
function layOut(key, count, value, bounds) {
  const room = byId("scroller").clientWidth / rem();
  const widths = { key: Math.min(key, Math.max(0.4 * room, 9.5)), value, count, bounds };
  table.classList.toggle("is-stacked", room < STACKED_REM && key > widths.key);
  let left = room - widths.key - value;
  for (const column of ["count", "bounds"]) {
    const fits = left - widths[column] >= LEAST_PLOT_REM;
    table.classList.toggle(`lacks-${column}`, !fits);
    if (fits) left -= widths[column];
  }
  for (const [column, width] of Object.entries(widths)) table.style.setProperty(`--${column}-width`, `${width}rem`);
}

function showAxis(rows) {
  const range = rangeOf(rows);
  const axis = range && numberAxis(range, byId("axis").clientWidth / (0.5 * rem()), { rounded: true });
  const labels = (axis?.ticks ?? []).map(({ value, label }, i, all) => {
    // A long label at an end would run into the next column.
    const spills = label.length > 6 && all.length > 2 && (i === 0 || i === all.length - 1);
    const tick = element("span", "", spills ? "" : label);
    tick.style.left = `${100 * axis.share(value)}%`;
    return tick;
  });
  byId("axis").replaceChildren(...labels);
  table.style.setProperty("--steps", Math.max((axis?.ticks.length ?? 0) - 1, 1));
  table.style.setProperty("--zero", axis?.low < 0 && axis.high > 0 ? `${100 * axis.share(0)}%` : "-9px");
  return axis;
}

function showInterval(track, row, axis, reason) {
  const [bar, dot, note] = track.children;
  const place = (value) => 100 * Math.min(Math.max(axis.share(value), 0), 1);
  bar.hidden = !hasBounds(row);
  dot.hidden = row.mean == null;
  setText(note, bar.hidden && dot.hidden ? reason : "");
  if (!dot.hidden) dot.style.left = `${place(row.mean)}%`;
  if (bar.hidden) return;
  bar.style.left = `${place(row.lower)}%`;
  bar.style.right = `${100 - place(row.upper)}%`;
  bar.classList.toggle("runs-left", row.lower < axis.low);
  bar.classList.toggle("runs-right", row.upper > axis.high);
}
