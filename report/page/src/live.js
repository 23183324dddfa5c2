// Polls `safeprof view` for the recording as it grows, and says how its collection is doing.

import { byId } from "./dom.js";
import { seconds } from "./units.js";

const PAUSE_MS = 1000;

/** @param {Data} data @param {boolean} isBeingWritten */
function stateOf({ summary, duration_s }, isBeingWritten) {
  const { complete, exit_status, diagnostics } = summary;
  if (!complete) return isBeingWritten ? "Live" : `Ended after ${seconds(duration_s)}: the collector died, or the file was cut short`;
  const trouble = diagnostics.findLast(({ message }) => message.endsWith("sampling ends"));
  return `Finished: ${trouble?.message ?? (exit_status === null ? "sampling was stopped" : `the command exited with status ${exit_status}`)}`;
}

/** @param {(data: Data) => void} show */
export async function follow(show) {
  const address = location.pathname.replace(/\/?$/, "/data");
  // A row that moves between the press and the release of a button would swallow the click.
  let isPressed = false;
  for (const name of ["pointerdown", "pointerup", "pointercancel", "contextmenu", "blur"]) addEventListener(name, () => (isPressed = name === "pointerdown"));
  /** @type {Data | null} */
  let data = null;
  let [version, isShown] = ["", true];
  for (;;) {
    // Each response costs the profiled host some CPU time, so a hidden page does not poll.
    if (!document.hidden || version === "") {
      try {
        const response = await fetch(address, { headers: { "If-None-Match": version } });
        if (response.ok) [data, version, isShown] = [await response.json(), response.headers.get("ETag") ?? "", false];
        const isAnswered = response.ok || response.status === 304;
        byId("live").textContent = data && isAnswered ? stateOf(data, response.headers.get("Being-Written") === "true") : "Refused";
      } catch {
        byId("live").textContent = "Disconnected: safeprof view does not answer";
      }
    }
    if (data && !isShown && !isPressed) {
      isShown = true;
      show(data);
    }
    await new Promise((resume) => setTimeout(resume, PAUSE_MS));
  }
}
