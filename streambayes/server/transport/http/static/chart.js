// A figure that is drawn at its own size, with a cursor for the pointer and the arrow keys.

import { element, rem, setText, shape } from "./dom.js";

export const path = (points) => points.map(([x, y], i) => `${i ? "L" : "M"}${x.toFixed(1)} ${y.toFixed(1)}`).join("");

/** The stretches of successive points that pass a test, so that no line crosses a gap. */
export function runs(points, passes) {
  const found = [[]];
  for (const point of points) {
    if (passes(point)) found.at(-1).push(point);
    else found.push([]);
  }
  return found.filter((run) => run.length);
}

export const alone = (stretches) => stretches.filter((run) => run.length === 1).flat();

export class Chart {
  #draw = null;
  #stops = [];
  #place = null;
  #cursor = shape("line", { class: "cursor" });

  constructor(figure) {
    this.heading = figure.querySelector("b");
    this.readout = figure.querySelector("output");
    this.box = figure.querySelector(".chart");
    new ResizeObserver(() => this.#render()).observe(this.box);
    for (const name of ["pointerdown", "pointermove"]) this.box.addEventListener(name, (event) => this.#point(event));
    this.box.addEventListener("keydown", (event) => this.#press(event));
    // A finger leaves as soon as it is lifted, so what it has read stays until a tap elsewhere.
    this.box.addEventListener("pointerleave", ({ pointerType }) => pointerType === "mouse" && this.#move(null));
    this.box.addEventListener("blur", () => this.#move(null));
  }

  /** `draw` takes a frame and gives `shapes`, and `stops` for the cursor, each an `x` and a `text`. */
  show(heading, summary, draw) {
    setText(this.heading, heading);
    this.box.setAttribute("aria-label", `${heading}. ${summary} The arrow keys read its values.`);
    this.summary = summary;
    this.#draw = draw;
    this.#render();
  }

  showNote(heading, note) {
    this.show(heading, "", null);
    this.box.setAttribute("aria-label", `${heading}. ${note}`);
    this.box.replaceChildren(element("p", "note", note));
    this.#stops = [];
    this.#move(null);
  }

  #render() {
    if (!this.#draw || !this.box.clientWidth) return;
    const frame = new Frame(this.box.clientWidth, this.box.clientHeight);
    const { shapes, stops } = this.#draw(frame);
    this.#stops = stops;
    this.#cursor.setAttribute("y2", frame.bottom);
    this.box.replaceChildren(shape("svg", {}, ...frame.guides, frame.clipped(shapes), this.#cursor));
    this.#move(this.#place);
  }

  #point(event) {
    const x = event.clientX - this.box.getBoundingClientRect().left;
    const distances = this.#stops.map((stop) => Math.abs(stop.x - x));
    this.#move(distances.indexOf(Math.min(...distances)));
  }

  #press(event) {
    const count = this.#stops.length;
    const [from, stride] = [this.#place ?? count >> 1, Math.ceil(count / 60)];
    const to = { ArrowLeft: from - stride, ArrowRight: from + stride, Home: 0, End: count }[event.key];
    if (to === undefined || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.#move(to);
  }

  #move(place) {
    this.#place = place === null ? null : Math.max(Math.min(place, this.#stops.length - 1), 0);
    const stop = this.#stops[this.#place];
    for (const end of ["x1", "x2"]) this.#cursor.setAttribute(end, stop?.x ?? -9);
    this.readout.setAttribute("aria-live", stop ? "polite" : "off");
    setText(this.readout, stop?.text ?? this.summary ?? "");
  }
}

class Frame {
  constructor(width, height) {
    this.character = 0.47 * rem();
    Object.assign(this, { width, left: 0, right: width - this.character / 2, top: this.character, guides: [] });
    this.bottom = height - 3 * this.character;
  }

  get room() {
    return (this.right - this.left) / this.character;
  }

  /** Draws the upright axis, and gives the function from a value to its height. */
  up(axis) {
    const y = (value) => this.bottom - Math.max(Math.min(axis.share(value), 20), -20) * (this.bottom - this.top);
    this.left = Math.max(0, ...axis.ticks.map((tick) => tick.label.length + 1.5)) * this.character;
    for (const { value, label } of axis.ticks) {
      const at = { x: this.left - this.character, y: y(value), dy: "0.32em", "text-anchor": "end" };
      this.guides.push(this.level("rule", y(value)), shape("text", at, label));
    }
    return y;
  }

  across(axis) {
    const x = (value) => this.left + axis.share(value) * (this.right - this.left);
    this.guides.push(this.level("base", this.bottom));
    for (const { value, label } of axis.ticks) {
      const half = (label.length * this.character) / 2 + 1;
      const centre = Math.max(Math.min(x(value), this.width - half), half);
      const at = { x: centre, y: this.bottom, dy: "1.4em", "text-anchor": "middle" };
      this.guides.push(this.upright("rule", x(value)), shape("text", at, label));
    }
    return x;
  }

  level(kind, y) {
    return shape("line", { class: kind, x1: this.left, x2: this.right, y1: y, y2: y });
  }

  upright(kind, x, top = this.top) {
    return shape("line", { class: kind, x1: x, x2: x, y1: top, y2: this.bottom });
  }

  clipped(shapes) {
    const [x, width, height] = [this.left, this.width - this.left, this.bottom + 1];
    return shape("svg", { x, width, height, viewBox: `${x} 0 ${width} ${height}` }, ...shapes);
  }
}
