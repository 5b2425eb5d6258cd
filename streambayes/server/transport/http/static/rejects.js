// The latest rows that were set aside, each with its reason.

import { Source } from "./api.js";
import { byId, element, setText } from "./dom.js";
import { moments, plural } from "./format.js";
import { change, state } from "./state.js";

const dialog = byId("rejects");
const about = dialog.querySelector("p");
const source = new Source("rejects", show, (refusal) => setText(about, refusal.message));
const when = moments({ dated: true });

export function refreshRejects(status) {
  if (state.view !== "rejects") {
    source.cancel();
    return dialog.close();
  }
  if (!dialog.open) dialog.showModal();
  const count = status.models.reduce((sum, { counts }) => sum + counts.rejected + counts.late, 0);
  source.ask({}, count);
}

function show(rows) {
  const items = rows.map((row) => {
    const place = element("small", "", `${row.source}, row ${row.row} · ${when(row.time)}`);
    return element("li", "", element("b", "", row.reason), element("code", "", row.record), place);
  });
  const some = `The latest ${plural(rows.length, "row")}, newest first.`;
  setText(about, rows.length ? some : "No row has been set aside since the server started.");
  dialog.querySelector("ol").replaceChildren(...items);
}

byId("rejected").addEventListener("click", () => change({ view: "rejects" }));
dialog.querySelector("button").addEventListener("click", () => change({ view: null }));
dialog.addEventListener("cancel", () => change({ view: null }));
dialog.addEventListener("click", ({ clientX: x, clientY: y, target }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) change({ view: null });
});
