// What must work in the browser itself: the stop, and noticing that the server is gone.

let heardAt = Date.now();
const heard = () => (heardAt = Date.now());
setInterval(() => document.body?.classList.toggle("silent", Date.now() - heardAt > 3500), 250);

async function stopAll() {
  const show = (lines) =>
    document.querySelector(".stopped").replaceChildren(
      ...lines.map(([fine, text]) => {
        const textContent = `${new Date().toLocaleTimeString()}  ${text}`;
        return Object.assign(document.createElement("div"), { textContent, className: fine ? "fine" : "" });
      }),
    );
  const answer = fetch("/stop", { method: "POST", signal: AbortSignal.timeout(4000) });
  show([[false, "Stopping…"]]);
  try {
    show(await (await answer).json());
    // It may be released from elsewhere, so a confirmation does not stay. A warning does.
    for (const line of document.querySelectorAll(".stopped .fine")) setTimeout(() => line.remove(), 8000);
  } catch {
    show([[false, "STOP NOT CONFIRMED: the page's server did not answer. Use the robot's emergency stop."]]);
  }
}

// On the press and not the release. A click with no pointer comes from the keyboard or a screen reader.
addEventListener("pointerdown", (event) => event.target.closest(".stop") && stopAll());
addEventListener("click", (event) => !event.detail && event.target.closest(".stop") && stopAll());

// Space only ever stops, as on the console. It presses no button that happens to have the focus.
for (const kind of ["keydown", "keyup"]) {
  const onKey = (event) => {
    if (/^(Arrow|Home|End)/.test(event.key) && document.querySelector(".review")) event.preventDefault();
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
