// Throughput over time, as stacked bars.
import { h } from "./dom.js";
import { clock, number, sum } from "./format.js";
import { tone } from "./parts.js";

export const ENDINGS = ["completed", "failed", "cancelled"];

/** The least round number that is no lower, and whose half is whole. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= Math.max(value, 4));
}

export function chart(periods) {
  const most = Math.max(...periods.map((period) => sum(ENDINGS, (ending) => period[ending])));
  const top = ceiling(most);
  const piece = (period, ending) =>
    period[ending] > 0 && h("i", { class: tone(ending), style: { height: `${(100 * period[ending]) / top}%` } });
  const bar = (period) => {
    const counts = ENDINGS.map((ending) => `${number(period[ending])} ${ending}`).join(", ");
    return h(
      "",
      { title: `${clock(period.at)}: ${counts}` },
      ENDINGS.map((ending) => piece(period, ending)),
    );
  };
  const marks = [0, 15, 30, 45].map((index) => h("span", clock(periods[index].at).slice(0, 5)));
  return h(
    ".chart",
    { role: "img", "aria-label": "Attempts that ended, over time" },
    h(
      ".scale",
      [top, top / 2, 0].map((value) => h("span", number(value))),
    ),
    h(".bars", periods.map(bar), most === 0 && h("p", "Nothing has ended in this time")),
    h(".times", marks, h("span", "now")),
  );
}
