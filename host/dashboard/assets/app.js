// Keeps the page current. It fetches the page's own address again and patches the differences in, so that the focus,
// the scroll positions and a half-typed filter stay.

const PERIOD_MS = 500;
const TIMEOUT_MS = 10_000;

/**
 * Gives `current` the attributes and the children of `next`.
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
    if (!next.hasAttribute(name)) current.removeAttribute(name);
  }
  for (const { name, value } of next.attributes) {
    if (current.getAttribute(name) !== value) current.setAttribute(name, value);
  }
  patchChildren(current, next);
}

/**
 * @param {Node} node
 * @returns {string}
 */
function keyOf(node) {
  return node instanceof Element ? `${node.nodeName}#${node.id}` : node.nodeName;
}

/**
 * Pairs the children in order, by their tag and id.
 * @param {Element} current
 * @param {Element} next
 */
function patchChildren(current, next) {
  const unused = Map.groupBy(current.childNodes, keyOf);
  const pairs = [...next.childNodes].map((child) => ({ child, match: unused.get(keyOf(child))?.shift() }));
  // The leftovers go first, so that the others need not move past them.
  for (const leftover of [...unused.values()].flat()) leftover.remove();
  let position = current.firstChild;
  for (const { child, match } of pairs) {
    if (match) patch(match, child);
    if (match && match === position) position = position.nextSibling;
    else current.insertBefore(match ?? child, position);
  }
}

/** @param {string} message An empty one takes the notice away. */
function showOffline(message) {
  const notice = document.getElementById("offline");
  if (notice && notice.textContent !== message) notice.textContent = message;
}

let version = "";

/** @returns {Promise<void>} */
async function refresh() {
  const headers = { "If-None-Match": version };
  const answer = await fetch(location.href, { headers, signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (answer.status === 304) return;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const [current, next] = [document, page].map((each) => each.querySelector("main"));
  if (!current || !next) throw new Error("this is not the dashboard's answer");
  const focused = document.activeElement;
  patch(current, next);
  // A row that has moved has lost the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
  document.title = page.title;
  version = answer.headers.get("ETag") ?? "";
}

/** @returns {Promise<void>} */
async function follow() {
  try {
    if (!document.hidden) {
      await refresh();
      showOffline("");
    }
  } catch {
    showOffline(
      "The connection to the dashboard is lost, so this page is out of date. " +
        "If wasmfleet dashboard has stopped, run it again and open its new address.",
    );
  }
  setTimeout(follow, PERIOD_MS);
}

setTimeout(follow, PERIOD_MS);
