// Sends the buttons and forms that have `data-post`, and shows what went wrong.

const TIMEOUT_MS = 60_000;

/** @param {string} text It is empty to hide the message. */
export function toast(text) {
  document.getElementById("toast")?.toggleAttribute("hidden", !text);
  document.getElementById("toast-text")?.replaceChildren(text);
}

/**
 * @param {string} url
 * @param {object} body
 * @returns {Promise<unknown>} The answer, or undefined once the user has been told why there is none.
 */
export async function post(url, body) {
  try {
    const options = { method: "POST", body: JSON.stringify(body), signal: AbortSignal.timeout(TIMEOUT_MS) };
    const response = await fetch(url, options);
    if (response.ok) return await response.json();
    toast(`That did not work: ${await response.text()}`);
  } catch {
    toast("The dashboard did not answer, so this may not have been done.");
  }
  return undefined;
}

/** @type {WeakSet<HTMLElement>} */
const sending = new WeakSet();

/** @param {HTMLElement} element */
async function send(element) {
  if (sending.has(element)) return;
  sending.add(element);
  toast("");
  const { post: url = "", uid, generation, yaml } = element.dataset;
  const reason = element.querySelector("input")?.value;
  const answer = /** @type {{next: string | null} | undefined} */ (await post(url, { uid, generation, yaml, reason }));
  // The confirmation is taken out of the history, so that Back does not offer the step again.
  if (answer?.next) location.replace(new URL(answer.next, document.baseURI));
  else sending.delete(element);
}

document.addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest("button[data-post]");
  // The second click of a double click would hit Resume, which takes the place of Pause.
  if (button instanceof HTMLElement && event.detail < 2) send(button);
});

document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLElement && event.target.dataset.post)) return;
  event.preventDefault();
  send(event.target);
});

document.getElementById("toast-close")?.addEventListener("click", () => toast(""));
