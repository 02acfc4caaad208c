// The table that assigns a role to each column of a file: a standard column name, "ignore", or "" for automatic.

import { createHtml, getElement } from "./dom.js";

export class ColumnMapping {
  #selectsByColumn = new Map();
  // Only the user's choices are sent, so that the service goes on detecting the other columns.
  #chosenColumns = new Set();

  // `columns` have a `name` and `samples`. `initialMapping` has a file's column by standard name.
  constructor(columns, initialMapping = {}) {
    getElement("column-rows").replaceChildren();
    getElement("column-table").hidden = true;
    for (const { name, samples } of columns) this.#addRow(name, samples);
    for (const [role, column] of Object.entries(initialMapping)) {
      this.#setRole(column, role);
      this.#chosenColumns.add(column);
    }
  }

  #addRow(name, samples) {
    if (this.#selectsByColumn.has(name)) return;
    const select = getElement("column-role").content.firstElementChild.cloneNode(true);
    select.setAttribute("aria-label", name);
    select.addEventListener("change", () => this.#chooseRole(name, select.value));
    this.#selectsByColumn.set(name, select);
    const nameCell = createHtml("td", { class: "user-text" }, createHtml("b", {}, name), createHtml("small", {}, samples.join(", ")));
    getElement("column-rows").append(createHtml("tr", {}, nameCell, createHtml("td", {}, select, createHtml("small"))));
    getElement("column-table").hidden = false;
  }

  #setRole(column, role) {
    this.#addRow(column, []);
    const select = this.#selectsByColumn.get(column);
    select.value = role;
    select.nextSibling.textContent = select.selectedOptions[0].dataset.description ?? "";
    select.closest("tr").classList.toggle("muted", role === "ignore");
  }

  #listColumns(role) {
    return [...this.#selectsByColumn].filter(([, select]) => select.value === role).map(([column]) => column);
  }

  #chooseRole(column, role) {
    const allowsSeveralColumns = ["", "ignore", "state", "next_state"].includes(role);
    const exclusiveRoles = ["reward", "cost"].includes(role) ? ["reward", "cost"] : [role];
    if (!allowsSeveralColumns) {
      for (const other of exclusiveRoles.flatMap((name) => this.#listColumns(name))) this.#setRole(other, "");
    }
    this.#setRole(column, role);
    this.#chosenColumns.add(column);
  }

  get isUnassigned() {
    return this.#selectsByColumn.size > 0 && this.#listColumns("").length === this.#selectsByColumn.size;
  }

  // Returns the query parameters of POST /v1/datasets.
  toParameters() {
    const roles = [...this.#chosenColumns].map((column) => this.#selectsByColumn.get(column).value).filter(Boolean);
    const isSent = (role, column) => role !== "ignore" || this.#chosenColumns.has(column);
    return Object.fromEntries(roles.map((role) => [role, this.#listColumns(role).filter((column) => isSent(role, column)).join(",")]));
  }

  // Shows how the service read the file that it stored as `dataset`.
  showDataset(dataset) {
    const rolesByColumn = new Map(dataset.ignored_columns.map((column) => [column, "ignore"]));
    for (const [role, columns] of Object.entries(dataset.columns)) {
      for (const column of columns) rolesByColumn.set(column, role);
    }
    for (const [column, select] of this.#selectsByColumn) {
      if (rolesByColumn.has(column)) continue;
      select.closest("tr").remove();
      this.#selectsByColumn.delete(column);
      this.#chosenColumns.delete(column);
    }
    for (const [column, role] of rolesByColumn) this.#setRole(column, role);
    getElement("column-table").hidden = !rolesByColumn.size;
  }
}
