// Amounts over time, as stacked bars.
import { h } from "./dom.js";
import { number, sum } from "./format.js";

/** The least round number that is no lower. From 4 up, its half is whole. */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return [1, 2, 4, 6, 8, 10].map((step) => step * power).find((top) => top >= value);
}

export const legend = (series) => series.map(({ name, kind }) => h("bdi.key", { class: kind }, name));

/** A series is {name, kind}, and a bar {label, values}, with a value for each series. `marks` stand under the bars. */
export function chart({ label, series, bars, marks, text = number, least = 4, nothing = "Nothing in this time" }) {
  const most = Math.max(...bars.map(({ values }) => sum(values, Number)));
  const top = ceiling(Math.max(most, least) || 1);
  const piece = (value, at) =>
    value > 0 && h("i", { class: series[at].kind, style: { height: `${(100 * value) / top}%` } });
  const said = (bar) => `${bar.label}: ${series.map(({ name }, at) => `${text(bar.values[at])} ${name}`).join(", ")}`;
  const column = (bar) => h("", { role: "img", title: said(bar) }, bar.values.map(piece));
  const spans = (texts) => texts.map((one) => h("span", one));
  return h(
    ".chart",
    { role: "group", "aria-label": label },
    h(".scale", spans([top, top / 2, 0].map((value) => text(value)))),
    h(".bars", bars.map(column), most === 0 && h("p", nothing)),
    h(".times", spans(marks)),
  );
}
