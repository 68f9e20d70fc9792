// A workflow's graph, from left to right, with each node in the colour of its state.
import { h } from "./dom.js";
import { sum } from "./format.js";
import { tone } from "./parts.js";

const [WIDTH, HEIGHT, GAP_X, GAP_Y, MARGIN, NAME_LENGTH] = [164, 54, 56, 22, 12, 17];
const FLAGS = { each: "each", when: "when", always: "always", allow_failure: "may fail" };

/** Columns by the longest path. An edge that skips a column passes through a place of its own in it. */
function arrange(nodes) {
  const named = new Map(nodes.map((node) => [node.name, node]));
  const [places, columns, edges] = [new Map(), [], []];
  function add(column, place) {
    (columns[column] ??= []).push(Object.assign(place, { column }));
    return place;
  }
  function placeOf(name) {
    if (places.has(name)) return places.get(name);
    const node = named.get(name);
    const sources = node.after.map(placeOf);
    const place = add(Math.max(-1, ...sources.map((source) => source.column)) + 1, { node, before: [] });
    for (const source of sources) {
      const points = [source];
      while (points.at(-1).column + 1 < place.column)
        points.push(add(points.at(-1).column + 1, { before: [points.at(-1)] }));
      place.before.push(points.at(-1));
      edges.push([...points, place]);
    }
    return places.set(name, place).get(name);
  }
  for (const node of nodes) placeOf(node.name);

  const room = (place) => (place.node ? HEIGHT : 0) + GAP_Y;
  const middle = (place) => sum(place.before, (one) => one.y) / (place.before.length || 1);
  const height = Math.max(...columns.map((column) => sum(column, room)));
  for (const column of columns) {
    let y = (height - sum(column, room)) / 2;
    for (const place of column.sort((a, b) => middle(a) - middle(b))) {
      Object.assign(place, { x: MARGIN + place.column * (WIDTH + GAP_X), y: y + room(place) / 2 });
      y += room(place);
    }
  }
  return { places: [...places.values()], edges, height, width: columns.length * (WIDTH + GAP_X) - GAP_X + 2 * MARGIN };
}

function edge([from, ...rest]) {
  let [d, y] = [`M${from.x + WIDTH} ${from.y}`, from.y];
  for (const to of rest) {
    d +=
      `C${to.x - GAP_X / 2} ${y} ${to.x - GAP_X / 2} ${to.y} ${to.x - 6} ${to.y}` + (to.node ? "" : `H${to.x + WIDTH}`);
    y = to.y;
  }
  const end = rest.at(-1);
  const head = h("path.head", { d: `M${end.x} ${end.y}l-7 -4v8z` });
  return h("g.edge", h("path", { d, class: end.node.when && "when" }), head);
}

function box({ node, x, y }, state) {
  const name = node.name.length > NAME_LENGTH ? `${node.name.slice(0, NAME_LENGTH - 1)}…` : node.name;
  const notes = [
    state,
    ...Object.keys(FLAGS)
      .filter((flag) => node[flag])
      .map((flag) => FLAGS[flag]),
  ];
  const size = { width: WIDTH, height: HEIGHT, rx: 9 };
  return h(
    "g.node",
    {
      class: `${state === "uncertain" ? "warn" : tone(state)} ${state}`,
      transform: `translate(${x} ${y - HEIGHT / 2})`,
      "data-node": node.name,
    },
    h("title", `${node.name}: ${notes.join(", ")}`),
    node.each && h("rect", { ...size, x: 4, y: 4 }),
    h("rect", size),
    h("text.name", { x: 14, y: 23 }, name),
    h("text", { x: 14, y: 41 }, notes.slice(0, 2).join(" · ")),
  );
}

export function graph(nodes, states) {
  const { places, edges, width, height } = arrange(nodes);
  const boxes = places.map((place) => box(place, states[place.node.name]));
  const size = { viewBox: `0 0 ${width} ${height}`, style: { maxWidth: `${width}px`, minWidth: `${width * 0.7}px` } };
  return h(".graph.scroll", h("svg", { ...size, role: "img", "aria-label": "The graph" }, edges.map(edge), boxes));
}
