// Sends each edit on the page New to the server, and shows the form and the YAML that come back.

import { post, toast } from "./actions.js";
import { morph, parse } from "./morph.js";

/** @typedef {HTMLInputElement | HTMLSelectElement | HTMLTextAreaElement} Control */
/** @typedef {{yaml: string, memory: object}} Draft */
/** @typedef {{operation: string, path: string, text: string}} Edit */
/** @typedef {{source?: string, yaml?: string, edit?: Edit, review?: boolean}} Step */

const CONTROLS = "input, select, textarea";

/** @type {Draft} */
let draft = { yaml: "", memory: {} };
/**
 * Each step builds on the answer to the one before it, so they are sent one at a time.
 * @type {Step[]}
 */
const queue = [];
let isSending = false;

/** @param {Step} step */
async function enqueue(step) {
  // The blast radius is that of the text before this step.
  document.getElementById("blast-radius")?.remove();
  const isTyping = step.yaml !== undefined || step.edit?.operation === "set";
  if (isTyping && queue.at(-1)?.source === step.source) queue.pop();
  queue.push(step);
  if (isSending) return;
  isSending = true;
  document.getElementById("editor")?.setAttribute("aria-busy", "true");
  for (let next = queue.shift(); next; next = queue.shift()) await perform(next);
  document.getElementById("editor")?.removeAttribute("aria-busy");
  isSending = false;
}

/** @param {Step} step */
async function perform(step) {
  draft.yaml = step.yaml ?? draft.yaml;
  const request = { ...draft, edit: step.edit, review: step.review ?? false };
  const answer = /** @type {(Draft & {html: string}) | undefined} */ (await post("edit", request));
  if (!answer) return;
  draft = { yaml: answer.yaml, memory: answer.memory };
  // Back and a reload then find the draft again. It stays out of the URL, as it may hold secrets.
  history.replaceState(draft, "");
  // An answer that later typing has overtaken would undo that typing.
  if (queue.length === 0) show(parse(answer.html), step);
}

/**
 * @param {Element} editor
 * @param {Step} step
 */
function show(editor, step) {
  const controls = /** @type {NodeListOf<Control>} */ (editor.querySelectorAll(CONTROLS));
  const values = [...controls].map(({ id, value }) => ({ id, value }));
  const group = document.getElementById(`field${step.edit?.path}`)?.parentElement;
  morph(editor);
  for (const { id, value } of values) {
    const control = /** @type {Control | null} */ (document.getElementById(id));
    // The field that is being typed in keeps its own spaces and line breaks.
    if (control && id !== step.source && control.value !== value) control.value = value;
  }
  if (step.review) {
    document.getElementById("blast-radius")?.focus();
  } else if (step.edit?.operation === "remove") {
    const adder = group?.querySelector(":scope > details > summary, :scope > [data-operation=add]");
    if (adder instanceof HTMLElement) adder.focus({ preventScroll: true });
  } else if (step.edit?.operation === "add") {
    const field = document.getElementById(`field${step.edit.path}`);
    field?.parentElement?.querySelector(":scope > details")?.removeAttribute("open");
    const added = step.source?.startsWith("append") ? field?.querySelector(":scope > fieldset:last-of-type") : field;
    /** @type {HTMLElement | null | undefined} */ (added?.querySelector(`${CONTROLS}, summary`))?.focus();
  }
}

/**
 * @param {HTMLElement} element
 * @param {string} text
 */
function edit(element, text) {
  const { operation, path } = element.dataset;
  if (operation && path) enqueue({ source: element.id, edit: { operation, path, text } });
}

/** @param {HTMLElement} button */
async function copy(button) {
  try {
    await navigator.clipboard.writeText(draft.yaml);
    button.textContent = "Copied";
  } catch {
    toast("The browser did not allow that. Select the YAML and copy it.");
  }
}

const editor = document.getElementById("editor");
const source = document.getElementById("yaml");
if (editor && source instanceof HTMLTextAreaElement) {
  draft = history.state ?? { yaml: source.value, memory: {} };
  if (history.state) {
    // The form that came with the page is the template's, and must not stay if the draft is broken.
    document.getElementById("fields")?.replaceChildren();
    enqueue({});
  }

  editor.addEventListener("input", (event) => {
    const control = /** @type {Control} */ (event.target);
    if (control === source) enqueue({ source: source.id, yaml: source.value });
    else edit(control, control.value);
  });
  editor.addEventListener("click", (event) => {
    const button = event.target instanceof Element && event.target.closest("button");
    // The second click of a double click would remove the item that moved up.
    if (!button || event.detail > 1) return;
    if (button.id === "review") enqueue({ review: true });
    else if (button.id === "copy") copy(button);
    else edit(button, "");
  });
}
