// What must work in the browser itself: the stop, noticing that the server is gone, and never losing a mark unseen.

// In milliseconds: the silence that counts as a lost connection, and the wait for an answer.
const patience = { silence: 3500, answer: 4000 };

let heardAt = Date.now();
const heard = () => (heardAt = Date.now());
const isSilent = () => Date.now() - heardAt > patience.silence;
setInterval(() => document.body?.classList.toggle("silent", isSilent()), 250);

async function post(path, body) {
  const headers = { "Content-Type": "application/json" };
  const answer = await fetch(path, { method: "POST", headers, body: JSON.stringify(body), signal: AbortSignal.timeout(patience.answer) });
  if (!answer.ok) throw new Error(answer.statusText);
  return answer.json();
}

// Good news goes by itself. A warning stays until it is clicked.
function line(fine, text) {
  const textContent = `${new Date().toLocaleTimeString()}  ${text}`;
  const made = Object.assign(document.createElement("div"), { textContent, className: fine ? "fine" : "", onclick: () => made.remove() });
  if (fine) setTimeout(() => made.remove(), 8000);
  return made;
}

async function stopAll() {
  const show = (lines) => document.querySelector(".stopped").replaceChildren(...lines.map((parts) => line(...parts)));
  const answer = post("/stop");
  show([[false, "Stopping…"]]);
  show(await answer.catch(() => [[false, "STOP NOT CONFIRMED: the page's server did not answer. Use the robot's emergency stop."]]));
}

// On the press and not the release. A click with no pointer comes from the keyboard or a screen reader.
addEventListener("pointerdown", (event) => event.target.closest(".stop") && stopAll());
addEventListener("click", (event) => !event.detail && event.target.closest(".stop") && stopAll());

// Space only ever stops, as on the console. It presses no button that happens to have the focus.
for (const kind of ["keydown", "keyup"]) {
  const onKey = (event) => {
    if (event.key !== " " || !document.querySelector(".stop")) return;
    event.preventDefault();
    event.stopImmediatePropagation();
    if (kind === "keydown" && !event.repeat) stopAll();
  };
  addEventListener(kind, onKey, true);
}

const leaveField = () => setTimeout(() => document.activeElement.blur());

function moveCursor(ids, step) {
  const markLine = { silent: true, symbol: "none", label: { show: false }, lineStyle: { color: "#222", type: "solid" } };
  for (const id of ids) getElement(id)?.chart?.setOption({ series: [{ id: "cursor", markLine: { ...markLine, data: [{ xAxis: step }] } }] });
}
