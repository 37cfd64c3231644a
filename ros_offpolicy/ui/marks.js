// Marks and edits. Each names its episode, they are sent in order, and the page says which were not saved.

const REACTION_MS = 1000;
const EDITS = { y: "success", n: "failure", h: "success at a step", c: "cut", d: "discard or restore", u: "undo" };
const waiting = [];

function notSaved(what, why) {
  if (what) document.querySelector(".unsaved").append(line(false, `NOT SAVED: ${what} (${why}).`));
}

// `what` is empty for a request that changes no episode.
async function send(path, body, what) {
  if (isSilent()) return notSaved(what, "the connection is lost");
  if (waiting.push({ path, body, what }) > 1) return;
  while (waiting.length) {
    const next = waiting[0];
    try {
      const [fine, text] = await post(next.path, next.body);
      if (!fine) notSaved(next.what || "a key", text);
      else if (text) document.querySelector(".saved").replaceChildren(line(true, text));
      waiting.shift();
    } catch {
      for (const lost of waiting.splice(0)) notSaved(lost.what, "the page's server did not answer");
    }
  }
}

// The page reloads by itself after a long loss of the connection.
addEventListener("pagehide", () => {
  for (const lost of waiting.splice(0)) notSaved(lost.what, "the page was left");
  sessionStorage.unsaved = JSON.stringify([...document.querySelectorAll(".unsaved div")].map((made) => made.textContent));
});

function showUnsaved() {
  const kept = JSON.parse(sessionStorage.unsaved ?? "[]").map((textContent) => Object.assign(line(false, ""), { textContent }));
  sessionStorage.unsaved = "[]";
  document.querySelector(".unsaved").append(...kept);
}

// Live: a row of buttons is for the episode whose number it shows.
new MutationObserver((changes) => {
  for (const { target, oldValue } of changes) if (+oldValue && oldValue !== target.dataset.episode) target.changedAt = Date.now();
}).observe(document, { subtree: true, attributeFilter: ["data-episode"], attributeOldValue: true });

function markShown(event, word) {
  const row = event.target.closest(".marks");
  const what = `${word} for episode ${row.dataset.episode}`;
  if (Date.now() - row.changedAt < REACTION_MS) notSaved(what, "that number had only just appeared");
  else send("/mark", { ...row.dataset, word }, what);
}

// Episodes: the browser knows the chosen one, so that a key which is typed ahead cannot land on another.
const review = { page: "", order: [], episode: 0 };

function showReview(changes) {
  Object.assign(review, changes);
  document.querySelector(".chosen").textContent = review.episode ? `Episode ${review.episode}` : "";
  const address = new URL(location);
  for (const [key, value] of Object.entries({ ...review.view, episode: review.episode })) address.searchParams.set(key, value);
  history.replaceState(null, "", address);
}

function press(key, episode = review.episode) {
  if (!episode) return;
  if (!isSilent()) showReview({ episode });
  send("/review", { page: review.page, episode, key }, EDITS[key] ? `${EDITS[key]} for episode ${episode}` : "");
}

addEventListener("keydown", (event) => {
  if (!review.page || event.ctrlKey || event.metaKey || event.altKey || event.target.closest("input, .q-select, .q-menu")) return;
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const move = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (move) press("", review.order[Math.max(0, review.order.indexOf(review.episode) + move)] ?? 0);
  else if (/^(ArrowLeft|ArrowRight|Home|End)$/.test(key) || ((key === "p" || EDITS[key]) && !event.repeat)) press(key);
  else return;
  event.preventDefault();
});
