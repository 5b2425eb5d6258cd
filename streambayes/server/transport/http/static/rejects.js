// What the chosen model could not use: refused batches and the latest bad rows, each with its reason.

import { Source } from "./api.js";
import { byId, element, setNote, setText } from "./dom.js";
import { moments, plural, whole } from "./format.js";
import { change, state } from "./state.js";
import { zone } from "./zone.js";

const dialog = byId("rejects");
const source = new Source("dashboard/rejects", show, (refusal) => setText(byId("about-rows"), refusal.message));
const when = moments({ dated: true });
let counts;

export function refreshRejects(status, model) {
  if (state.view !== "rejects" || !model) {
    source.cancel();
    return dialog.close();
  }
  if (!dialog.open) dialog.showModal();
  ({ counts } = model);
  setText(byId("rejects-title"), status.models.length > 1 ? `Set aside by model ${model.name}` : "Set aside");
  setNote(byId("about-missing"), counts.missing && `${plural(counts.missing, "row")} had no value in a field that the model needs. Such rows are counted as missing, and are not listed.`);
  source.ask({ model: model.name }, [counts.rejected, counts.late, status.refused_for_any_reason, zone()].join());
}

function show({ rows, refusals }) {
  const entry = (reason, record, place) => element("li", "", element("b", "", reason), ...record, element("small", "", place));
  const refused = refusals.map(({ reason, count, source: sender, time }) =>
    entry(reason, [], `${sender} · ${count > 1 ? `${whole(count)} times, last on ` : ""}${when(time)}`),
  );
  byId("refused").hidden = !refused.length;
  byId("refused").querySelector("ol").replaceChildren(...refused);

  // A model that has started anew under its old name does not count the earlier rows.
  const aside = counts.rejected + counts.late;
  const own = rows.slice(0, aside);
  const some = own.length < aside ? `The latest ${whole(own.length)} of ${plural(aside, "row")}` : plural(aside, "row");
  setText(byId("about-rows"), aside ? `${some}${aside > 1 ? ", newest first" : ""}.` : "No row has been set aside.");
  const items = own.map((row) => entry(row.reason, [element("code", "", row.record)], `${row.source}, row ${row.row} · ${when(row.time)}`));
  byId("bad-rows").replaceChildren(...items);
}

byId("rejected").addEventListener("click", () => change({ view: "rejects" }));
dialog.querySelector("button").addEventListener("click", () => change({ view: null }));
dialog.addEventListener("cancel", () => change({ view: null }));
dialog.addEventListener("click", ({ clientX: x, clientY: y, target }) => {
  const { left, right, top, bottom } = dialog.getBoundingClientRect();
  if (target === dialog && (x < left || x > right || y < top || y > bottom)) change({ view: null });
});
