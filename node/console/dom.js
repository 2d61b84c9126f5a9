// Builds and updates elements. A string only ever becomes a text node, never markup.

/** @typedef {Node | string | number | null | undefined | false} Leaf */
/** @typedef {Leaf | Leaf[] | (Leaf | Leaf[])[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | (() => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {string} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * @template {HTMLElement | SVGElement} E
 * @param {E} element
 * @param {Attributes} attributes `onclick` is the one that takes a function.
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") {
      element.onclick = value;
    } else if (value !== undefined && value !== false) {
      element.setAttribute(name, value === true ? "" : String(value));
    }
  }
  nodes(children).forEach((node) => element.append(node));
  return element;
}

/** @param {Child[]} children */
function nodes(children) {
  const present = children.flat(2).filter((it) => it !== null && it !== undefined && it !== false);
  return present.map((it) => (it instanceof Node ? it : document.createTextNode(String(it))));
}

/**
 * Gives `parent` these children, and keeps the nodes that it can. An update in the middle of a
 * click or a selection then does not disturb it.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function patch(parent, ...children) {
  const [olds, wanted] = [[...parent.childNodes], nodes(children)];
  wanted.forEach((node, index) => {
    const old = olds[index];
    if (!old) {
      parent.append(node);
    } else if (old.nodeName !== node.nodeName) {
      old.replaceWith(node);
    } else if (isElement(old) && isElement(node)) {
      copyAttributes(old, node);
      patch(old, [...node.childNodes]);
    } else if (old.nodeValue !== node.nodeValue) {
      old.nodeValue = node.nodeValue;
    }
  });
  olds.slice(wanted.length).forEach((old) => old.remove());
}

/** @param {Node} node */
function isElement(node) {
  return node instanceof HTMLElement || node instanceof SVGElement;
}

/**
 * @param {HTMLElement | SVGElement} to
 * @param {HTMLElement | SVGElement} from
 */
function copyAttributes(to, from) {
  to.getAttributeNames().forEach((name) => from.hasAttribute(name) || to.removeAttribute(name));
  for (const { name, value } of from.attributes) {
    if (to.getAttribute(name) !== value) to.setAttribute(name, value);
  }
  to.onclick = from.onclick;
}
