// The gallery's filter and sort controls, and the query that they describe.

import { createElement, createTabStorage, formatValue, getElement, review } from "./common.js";

const DEFAULT_COLUMNS = [
  "grade", "predicted", "is_error", "has_disagreement", "is_likely_error", "review", "severity",
  "quality_score", "problem",
];
const CAMERA_COLUMN = /^(sheet:)?(camera|device)/i;
const INPUT_DELAY = 30; // milliseconds without typing before a query is sent

function fillColumnMenu(select, emptyLabel) {
  const groups = Map.groupBy(review.columns.values(), (column) => column.group);
  select.replaceChildren(
    new Option(emptyLabel, ""),
    ...[...groups].map(([label, columns]) =>
      createElement("optgroup", { label }, ...columns.map((column) => new Option(column.label, column.name)))),
  );
}

export class Filters {
  #storage = createTabStorage("query");
  #conditions = new Map(); // by column name: {equals}, {contains}, or {minimum, maximum}
  #timer;

  /** `onChange` is called after each change of `query`. */
  constructor(onChange) {
    this.onChange = onChange;
    const stored = this.#storage.read(review.default_query);
    for (const { column, ...condition } of stored.filters) this.#conditions.set(column, condition);
    getElement("search").value = stored.search;
    getElement("descending").checked = stored.descending;
    this.renderControls(stored.sort);
    getElement("search").oninput = () => this.#notify(INPUT_DELAY);
    getElement("sort").onchange = getElement("descending").onchange = () => this.#notify();
    getElement("add-filter").onclick = () => this.#addFilter(getElement("extra-column").value);
    getElement("clear-filters").onclick = () => {
      this.#conditions.clear();
      getElement("search").value = "";
      this.renderControls();
      this.#notify();
    };
  }

  get query() {
    return {
      filters: [...this.#conditions].map(([column, condition]) => ({ column, ...condition })),
      search: getElement("search").value,
      sort: getElement("sort").value || null,
      descending: getElement("descending").checked,
    };
  }

  /** Rebuild the controls from `review.columns`, which uploads can extend. */
  renderControls(sort = getElement("sort").value) {
    fillColumnMenu(getElement("sort"), "Shuffled");
    fillColumnMenu(getElement("extra-column"), "Choose…");
    getElement("sort").value = review.columns.has(sort) ? sort : "";
    const cameras = [...review.columns.keys()].filter((name) => CAMERA_COLUMN.test(name));
    const names = new Set([...DEFAULT_COLUMNS, ...cameras, ...this.#conditions.keys()]);
    const conditions = [...names].filter((name) => review.columns.has(name)).map((name) => [name, this.#conditions.get(name) ?? {}]);
    this.#conditions = new Map(conditions);
    getElement("filters").replaceChildren(...conditions.map(([name]) => this.#createControl(review.columns.get(name))));
  }

  #addFilter(name) {
    if (!name) return getElement("extra-column").focus();
    if (!this.#conditions.has(name)) this.#conditions.set(name, {});
    this.renderControls();
    const index = [...this.#conditions.keys()].indexOf(name);
    getElement("filters").children[index].querySelector("input, select").focus();
  }

  #createControl(column) {
    const condition = this.#conditions.get(column.name);
    const bindInput = (input, field, parse, delay) => {
      input.value = condition[field] ?? "";
      input.classList.toggle("active", input.value !== "");
      if (input.value === "") delete condition[field]; // a stored choice may no longer exist
      input.oninput = () => {
        condition[field] = input.value === "" ? null : parse(input.value);
        input.classList.toggle("active", input.value !== "");
        this.#notify(delay);
      };
      return input;
    };
    if (column.is_numeric) {
      const inputs = ["minimum", "maximum"].map((field, index) => {
        const placeholder = `${index ? "≤" : "≥"} ${formatValue(column.range[index])}`;
        const ariaLabel = `${column.label}, ${field}`;
        return bindInput(createElement("input", { type: "number", step: "any", placeholder, ariaLabel }), field, Number, INPUT_DELAY);
      });
      return createElement("fieldset", {}, createElement("legend", {}, column.label), ...inputs);
    }
    const options = column.choices?.map((choice) => new Option(choice, choice));
    const input = options
      ? bindInput(createElement("select", { ariaLabel: column.label }, new Option("Any", ""), ...options), "equals", String, 0)
      : bindInput(createElement("input", { type: "search", placeholder: "contains" }), "contains", String, INPUT_DELAY);
    return createElement("label", {}, column.label, input);
  }

  #notify(delay = 0) {
    this.#storage.write(this.query);
    clearTimeout(this.#timer);
    this.#timer = setTimeout(this.onChange, delay);
  }
}
