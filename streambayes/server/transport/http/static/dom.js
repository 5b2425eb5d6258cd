// Text only ever enters the page as text nodes, so no key can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** Leaves equal text alone, so that a selection or a screen reader is not disturbed. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

/** Shows `text`, or hides the node if there is none. */
export function setNote(node, text) {
  node.hidden = !text;
  setText(node, text || "");
}

/** `options` are pairs of a value and a label. An open menu stays open if they are the same. */
export function setOptions(select, options, chosen) {
  const present = [...select.options].map((option) => [option.value, option.textContent]);
  if (JSON.stringify(present) !== JSON.stringify(options)) {
    select.replaceChildren(...options.map(([value, label]) => new Option(label, value)));
  }
  if (select.value !== chosen) select.value = chosen;
}

/** A long path or name wraps after a slash or a dot, if it can. */
const breakable = (text) => text.split(/(?<=[/._])/, 64).length === 64 ? [text] : text.split(/(?<=[/._])/).flatMap((piece) => [piece, element("wbr")]);

/** A key's columns. Null and the empty string are told apart from keys that are spelled so. */
export function setKey(node, key) {
  const identity = JSON.stringify(key);
  if (node.dataset.key === identity) return;
  node.dataset.key = identity;
  const parts = key.map((part) =>
    part ? element("bdi", "", ...breakable(part)) : element("bdi", "absent", part === null ? "null" : "empty"),
  );
  node.replaceChildren(...(parts.length ? parts : ["All events"]));
}

export const rem = () => parseFloat(getComputedStyle(document.documentElement).fontSize);
