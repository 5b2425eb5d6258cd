// Narrows a report's list to the experiments that have each word in their name, and the decision.

const form = document.querySelector("[role=search]");
const [search, decision, found] = form.children;
const entries = [...document.querySelectorAll(".entry")].map((entry) => [
  entry,
  entry.querySelector("h2").textContent.toLowerCase(),
]);

function narrow() {
  const words = search.value.toLowerCase().split(/\s+/);
  let count = 0;
  for (const [entry, name] of entries) {
    const isFound = entry.dataset.outcomes.includes(decision.value) && words.every((word) => name.includes(word));
    entry.hidden = !isFound;
    count += isFound;
  }
  found.value = count < entries.length ? `${count.toLocaleString("en")} of them shown.` : "";
}

form.addEventListener("input", narrow);
// The Back button restores what was typed, but sends no input event.
addEventListener("pageshow", narrow);
form.hidden = false;
