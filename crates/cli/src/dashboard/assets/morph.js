// Patches the page to match new HTML from the server.
//
// Elements stay in place wherever they can, and so do the focus, the scroll position, what the user
// has typed, and which sections are open.

/**
 * @param {string} html One element, which has the ID of an element of the page.
 * @returns {Element}
 */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  const element = template.content.firstElementChild;
  if (!element) throw new Error("the dashboard sent an empty region");
  return element;
}

/** @param {Element} next */
export function morph(next) {
  const current = document.getElementById(next.id);
  const focused = document.activeElement;
  // The browser keeps the first thing in sight still, but what the user is on matters more.
  const before = scrollY > 0 ? focused?.closest("main *")?.getBoundingClientRect().top : undefined;
  if (current) patch(current, next);
  if (focused?.isConnected && before !== undefined && before > 0 && before < innerHeight) {
    scrollBy(0, focused.getBoundingClientRect().top - before);
  }
  // A row that has moved to another section is a new element with the same ID.
  if (focused?.id && document.activeElement !== focused) {
    document.getElementById(focused.id)?.focus({ preventScroll: true });
  }
}

/**
 * @param {Node} current
 * @param {Node} next
 */
function patch(current, next) {
  if (current.isEqualNode(next)) return;
  if (!(current instanceof Element && next instanceof Element)) {
    current.nodeValue = next.nodeValue;
    return;
  }
  for (const name of current.getAttributeNames()) {
    if (name !== "open" && !next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  if (!next.hasAttribute("data-keep")) patchChildren(current, next);
}

/**
 * Children with the same key are matched in their order.
 * @param {Node} node
 * @returns {string}
 */
function key(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * @param {Element} current
 * @param {Element} next
 */
function patchChildren(current, next) {
  /** @type {Map<string, ChildNode[]>} */
  const unmatched = new Map();
  for (const child of [...current.childNodes].reverse()) {
    const alike = unmatched.get(key(child)) ?? [];
    alike.push(child);
    unmatched.set(key(child), alike);
  }
  const children = [...next.childNodes].map((child) => {
    const match = unmatched.get(key(child))?.pop();
    if (match) patch(match, child);
    return match ?? child;
  });
  // Removing comes first, so that no child that stays has to be moved past one that goes.
  for (const child of [...unmatched.values()].flat()) child.remove();
  let place = current.firstChild;
  for (const child of children) {
    if (child === place) place = place.nextSibling;
    else current.insertBefore(child, place);
  }
}
