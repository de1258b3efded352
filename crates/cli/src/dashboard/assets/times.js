// Shows times in the viewer's zone, and counts down.

/** @type {Intl.DateTimeFormatOptions} */
const parts = {
  weekday: "short",
  day: "numeric",
  month: "short",
  hour: "2-digit",
  minute: "2-digit",
  second: "2-digit",
  hourCycle: "h23",
};
const thisYear = new Intl.DateTimeFormat(undefined, parts);
const otherYear = new Intl.DateTimeFormat(undefined, { ...parts, year: "numeric" });

/** @param {ParentNode} root */
export function localise(root) {
  for (const time of root.querySelectorAll("time[data-at]")) {
    time.setAttribute("title", time.textContent ?? "");
    const date = new Date(Number(time.getAttribute("data-at")));
    time.textContent = (date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(date);
  }
}

/**
 * @param {number} seconds
 * @returns {string}
 */
function duration(seconds) {
  const [minutes, hours, days] = [60, 3600, 86400].map((unit) => Math.floor(seconds / unit));
  if (days > 0) return `${days}d ${hours % 24}h`;
  if (hours > 0) return `${hours}h ${minutes % 60}m`;
  return minutes > 0 ? `${minutes}m ${String(seconds % 60).padStart(2, "0")}s` : `${seconds}s`;
}

/**
 * @param {ParentNode} root
 * @param {boolean} isLive A running countdown would make an old page look live.
 */
export function countDown(root, isLive) {
  for (const time of root.querySelectorAll("time[data-until]")) {
    const seconds = Math.max(0, Math.ceil((Number(time.getAttribute("data-until")) - Date.now()) / 1000));
    const text = isLive ? duration(seconds) : "?";
    if (time.textContent !== text) time.textContent = text;
  }
}
