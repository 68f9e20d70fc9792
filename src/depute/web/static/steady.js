// Keeps what is under the pointer where it is, while the page around it changes.

const ROWS = "[data-steady] > *, main .button";
let pointer = null;

function setGone(row, isGone) {
  if (!row.dataset || "gone" in row.dataset === isGone) return;
  row.toggleAttribute("data-gone", isGone);
  for (const control of row.querySelectorAll("button, input, select, textarea")) control.disabled = isGone;
}

/**
 * The rows that a list is to have. While it has the pointer or the keyboard, its rows keep their places: one that has
 * gone stays, with its controls disabled. New rows join at the end. If `data-steady` is "ordered", those that do not
 * belong there wait, and `data-waiting` says so.
 */
export function steadied(list, old, wanted) {
  const [known, still] = [new Set(old), new Set(wanted)];
  const isHeld = list.matches(":hover, :has(:focus-visible)");
  const last = wanted.findLastIndex((row) => known.has(row));
  const fits = (at) => list.dataset.steady !== "ordered" || (last >= 0 && at > last);
  const rows = isHeld ? [...old, ...wanted.filter((row, at) => !known.has(row) && fits(at))] : wanted;
  for (const row of rows) setGone(row, !still.has(row));
  list.toggleAttribute("data-waiting", isHeld && wanted.some((row, at) => !known.has(row) && !fits(at)));
  return rows;
}

/** Room above and below the page, for a shift that scrolling alone cannot make up for. */
const slack = { top: 0, bottom: 0 };

function setSlack(top, bottom) {
  Object.assign(slack, { top, bottom });
  document.documentElement.style.setProperty("--slack", `${top}px ${bottom}px`);
}

export const dropSlack = () => setSlack(0, 0);

/** Runs `draw`, and then scrolls so that the row or button under the pointer has not moved. A log scrolls first. */
export function holdStill(draw) {
  const anchor = pointer && document.elementFromPoint(pointer.x, pointer.y)?.closest(ROWS);
  const before = anchor?.getBoundingClientRect().top;
  if (slack.top || slack.bottom) dropSlack();
  draw();
  if (!anchor?.isConnected) return;
  const shift = () => anchor.getBoundingClientRect().top - before;
  if (Math.abs(shift()) < 1) return;
  anchor.closest("[role=log]")?.scrollBy(0, shift());
  const top = scrollY + shift();
  setSlack(Math.max(-top, 0), Math.max(top + innerHeight - document.body.offsetHeight, 0));
  scrollTo(scrollX, Math.max(top, 0));
}

addEventListener("pointermove", ({ pointerType, x, y }) => (pointer = pointerType === "touch" ? null : { x, y }));
document.documentElement.addEventListener("pointerleave", () => (pointer = null));
