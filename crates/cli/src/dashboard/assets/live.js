// Keeps the page up to date from the server's events, and says so when it is not.

import { morph, parse } from "./morph.js";
import { countDown, localise } from "./times.js";

// The server sends an event at least once a second.
const MAX_SILENCE_MS = 3000;

/** @type {EventSource | undefined} */
let source;
let lastHeard = Date.now();
let isConnected = true;

/** Marks the page as live or not, in its banner, its title and its countdowns. */
function showState() {
  const isHeard = isConnected && Date.now() - lastHeard < MAX_SILENCE_MS;
  const top = document.getElementById("top");
  const isLive = isHeard && !top?.hasAttribute("data-stale");
  document.getElementById("offline")?.toggleAttribute("hidden", isHeard);
  document.body.classList.toggle("offline", !isHeard);
  countDown(document, isLive);
  const flags = [top?.hasAttribute("data-halted") && "HALTED", !isLive && "Not live"];
  document.title = [...flags, document.getElementById("main")?.dataset.title, "Faultline"].filter(Boolean).join(" · ");
}

function connect() {
  source = new EventSource(document.body.dataset.events ?? "");
  source.onmessage = (event) => {
    const wasConnected = isConnected;
    /** @type {string[]} */
    const regions = JSON.parse(event.data);
    for (const region of regions.map(parse)) {
      localise(region);
      countDown(region, true);
      morph(region);
    }
    isConnected = true;
    lastHeard = Date.now();
    if (regions.length > 0 || !wasConnected) showState();
  };
  // With many pages open, the server ends a stream on purpose, and the browser connects again.
  let isEndExpected = false;
  source.addEventListener("last", () => {
    isEndExpected = true;
  });
  source.onerror = () => {
    isConnected &&= isEndExpected;
    isEndExpected = false;
    showState();
  };
}

// The server keeps only a few streams open, so a tab in the background gives its own up.
function followVisibility() {
  source?.close();
  if (document.hidden) isConnected = false;
  else connect();
  showState();
}

localise(document);
followVisibility();
document.addEventListener("visibilitychange", followVisibility);
setInterval(showState, 500);
document.getElementById("skip")?.addEventListener("click", () => document.getElementById("main")?.focus());
