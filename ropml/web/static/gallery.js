// The grid of photographs. It holds every matching key, and fetches one page's values at a time.

import {
  createElement, createGrade, createPrediction, createTags, formatCount, formatValue, getElement,
  requestJson, review,
} from "./common.js";
import { Filters } from "./filters.js";

const PAGE_SIZE = 60;
const SHOWN_COLUMNS = new Set(["name", "grade", "predicted", "severity", "review_grade"]);

export class Gallery {
  keys = [];
  #pageIndex = 0;
  #sort = null;
  #queryCount = 0;
  #pageRequestCount = 0;
  // loading="lazy" would request several screens of thumbnails, each of which decodes a photograph.
  #imageObserver = new IntersectionObserver((entries) => {
    for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
      target.src = target.dataset.src;
      this.#imageObserver.unobserve(target);
    }
  }, { rootMargin: "100px" });

  /** `onOpen` receives the key of the photograph that the user selects. */
  constructor(onOpen) {
    this.onOpen = onOpen;
    this.filters = new Filters(() => this.runQuery());
    getElement("previous-page").onclick = () => this.#showPage(this.#pageIndex - 1);
    getElement("next-page").onclick = () => this.#showPage(this.#pageIndex + 1);
    getElement("page").onchange = (event) => this.#showPage(Math.round(event.target.value) - 1);
    getElement("continue-page").onclick = () => this.focusCard(this.keys[(this.#pageIndex + 1) * PAGE_SIZE]);
    getElement("cards").onkeydown = (event) => this.#moveFocus(event);
    getElement("skip-filters").onclick = (event) => {
      event.preventDefault();
      document.querySelector(".card")?.focus();
    };
  }

  async runQuery() {
    const [query, queryIndex] = [this.filters.query, ++this.#queryCount];
    try {
      const keys = await requestJson("keys", query);
      if (queryIndex !== this.#queryCount) return;
      [this.keys, this.#sort] = [keys, query.sort];
      await this.#showPage(0);
    } catch (error) {
      getElement("gallery-error").textContent = error.message;
    }
  }

  /** Reload the page that has `key`. The order is kept, even if decisions changed the matches. */
  async focusCard(key) {
    const index = this.keys.indexOf(key);
    await this.#showPage(index < 0 ? this.#pageIndex : Math.floor(index / PAGE_SIZE));
    getElement("cards").children[index % PAGE_SIZE]?.firstChild.focus();
  }

  async #showPage(requestedIndex) {
    const pageCount = Math.max(1, Math.ceil(this.keys.length / PAGE_SIZE));
    const pageIndex = Math.min(Math.max(requestedIndex, 0), pageCount - 1);
    const keys = this.keys.slice(pageIndex * PAGE_SIZE, (pageIndex + 1) * PAGE_SIZE);
    const requestIndex = ++this.#pageRequestCount;
    let cards;
    try {
      cards = await requestJson("cards", { keys, sort: this.#sort });
    } catch (error) {
      getElement("gallery-error").textContent = error.message;
      return;
    }
    if (requestIndex !== this.#pageRequestCount) return;
    this.#pageIndex = pageIndex;
    this.#imageObserver.disconnect();
    for (const image of getElement("cards").querySelectorAll("img")) image.removeAttribute("src"); // cancels its request
    getElement("cards").replaceChildren(...cards.map((card) => createElement("li", {}, this.#createCard(card))));
    getElement("gallery-error").textContent = "";
    getElement("match-count").textContent = `${formatCount(this.keys.length)} of ${formatCount(review.photo_count)} photographs`;
    Object.assign(getElement("page"), { value: pageIndex + 1, max: pageCount });
    getElement("page-count").textContent = `of ${formatCount(pageCount)}`;
    getElement("previous-page").disabled = pageIndex === 0;
    getElement("next-page").disabled = getElement("continue-page").hidden = pageIndex === pageCount - 1;
  }

  #createCard(card) {
    const createLine = (label, value) => createElement("span", {}, `${label} `, value);
    const showsSortValue = this.#sort in card && !SHOWN_COLUMNS.has(this.#sort);
    const image = createElement("img", { alt: "" });
    image.dataset.src = `api/photos/${card.key}/thumbnail`;
    this.#imageObserver.observe(image);
    image.onerror = () => { image.alt = "The file cannot be shown"; };
    const button = createElement(
      "button",
      { className: "card", onclick: () => this.onOpen(card.key) },
      image,
      createElement("span", { className: "name muted", title: card.name }, card.name.split(/[\\/]/).slice(-2).join("/")),
      card.grade && createLine("Sheet", createGrade(card.grade)),
      card.review_grade && createLine("Review", createGrade(card.review_grade)),
      card.predicted && createLine("Model", createPrediction(card)),
      showsSortValue && createLine(`${review.columns.get(this.#sort).label}:`, formatValue(card[this.#sort])),
      createTags(card),
    );
    button.dataset.key = card.key;
    return button;
  }

  #moveFocus(event) {
    const cards = [...getElement("cards").querySelectorAll(".card")];
    const columnCount = getComputedStyle(getElement("cards")).gridTemplateColumns.split(" ").length;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount }[event.key];
    if (!step || event.altKey) return;
    event.preventDefault();
    cards[cards.indexOf(event.target) + step]?.focus();
  }
}
