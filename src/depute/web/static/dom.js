// Describes elements, and updates the page in place, so that focus, selection and typed text outlast a refresh.
// A string only ever becomes a text node or an attribute's value: nothing here parses HTML.
import { steadied } from "./steady.js";

const SVG = "http://www.w3.org/2000/svg";

/** `selector` is a tag with classes, such as "td.number". The props may be left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const hasProps = rest[0]?.constructor === Object && !rest[0].tag;
  const { key, ...props } = hasProps ? rest.shift() : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return { tag: tag || "div", key, props, children: listed(rest) };
}

// What is left out keeps its place as empty text, so its siblings are still matched with themselves.
const listed = (children) =>
  children.flat(Infinity).map((child) => (child?.tag ? child : child || child === 0 ? String(child) : ""));

function setProp(element, name, value) {
  if (name.startsWith("on")) element[name] = value ?? null;
  else if (name === "style") Object.assign(element.style, value);
  else if (value === null || value === undefined || value === false) element.removeAttribute(name);
  else element.setAttribute(name, value === true ? "" : value);
}

function create(parent, node) {
  if (!node.tag) return document.createTextNode(node);
  const isSvg = node.tag === "svg" || parent.namespaceURI === SVG;
  return isSvg ? document.createElementNS(SVG, node.tag) : document.createElement(node.tag);
}

function update(element, node) {
  if (node.tag) {
    const before = element.described?.props ?? {};
    for (const name in { ...before, ...node.props }) {
      if (before[name] !== node.props[name]) setProp(element, name, node.props[name]);
    }
    render(element, node.children);
  } else if (element.data !== node) {
    element.data = node;
  }
  element.described = node;
}

export function render(parent, ...children) {
  const old = [...parent.childNodes];
  const keyed = new Map(old.filter((one) => one.described?.key).map((one) => [one.described.key, one]));
  const unkeyed = old.filter((one) => !one.described?.key);
  let place = 0;
  const nodes = listed(children);
  // Where the count is the same, a keyed child may have taken the place of empty text, or given it back.
  const inPlace = (at) => (old.length !== nodes.length ? unkeyed[place++] : !old[at].described?.key && old[at]);
  const wanted = nodes.map((node, at) => {
    const match = node.key ? keyed.get(node.key) : inPlace(at);
    const element = match?.described !== undefined && match.described.tag === node.tag ? match : create(parent, node);
    update(element, node);
    return element;
  });
  const elements = parent.hasAttribute("data-steady") ? steadied(parent, old, wanted) : wanted;
  const kept = new Set(elements);
  for (const one of old) if (!kept.has(one)) one.remove();
  let next = parent.firstChild;
  for (const element of elements) {
    if (element === next) next = next.nextSibling;
    else parent.insertBefore(element, next);
  }
}
