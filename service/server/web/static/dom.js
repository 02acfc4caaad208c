// DOM helpers. Elements are never parsed from markup, so user input cannot inject HTML.

export const getElement = (id) => document.getElementById(id);

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export const createHtml = (tag, attributes = {}, ...children) =>
  populateElement(document.createElement(tag), attributes, children);

export const createSvg = (tag, attributes = {}, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

// Makes `node` equal to `replacement`. Unchanged nodes are kept, with their focus and selection.
export function patchNode(node, replacement) {
  if (node.isEqualNode(replacement)) return;
  if (node.nodeName !== replacement.nodeName || node.nodeType !== Node.ELEMENT_NODE) return node.replaceWith(replacement);
  for (const name of node.getAttributeNames()) {
    if (!replacement.hasAttribute(name)) node.removeAttribute(name);
  }
  for (const { name, value } of replacement.attributes) node.setAttribute(name, value);
  const [children, newChildren] = [[...node.childNodes], [...replacement.childNodes]];
  for (const [index, child] of children.entries()) {
    if (index < newChildren.length) patchNode(child, newChildren[index]);
    else child.remove();
  }
  node.append(...newChildren.slice(children.length));
}
