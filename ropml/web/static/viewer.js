// One photograph at full size, with its values, its decisions and the keyboard shortcuts.

import {
  createElement, createGrade, createParagraph, createPrediction, createProbabilityBars,
  createTabStorage, createTags, formatCount, formatValue, getElement, requestJson, review, sendRequest,
} from "./common.js";
import { ZOOM_STEP, Zoom } from "./zoom.js";

const PAN_STEP = 80; // screen pixels
const PAN_DIRECTIONS = { ArrowLeft: [1, 0], ArrowRight: [-1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] };
const OVERLAY_KEYS = { v: "vessels", d: "disc", q: "quadrants", s: "sensitivity" };
const PREDICTION_SOURCES = {
  "test set": "Test set: the model was not trained on this infant.",
  "out of fold": "Out of fold: from a model that was not trained on this infant.",
};

export class Viewer {
  explanations = null;
  #dialog = getElement("viewer");
  #zoom = new Zoom();
  #undoStorage = createTabStorage("undo"); // the ids of this tab's decisions
  #noteDrafts = new Map();
  #keys = [];
  #index = 0;
  #key = null; // differs from #keys[#index] while a neighbour is shown
  #photo = null; // {row, decisions, isVisible}, or null while it loads
  #isSaving = false;
  #loadCount = 0;

  /** `onClose` receives the key at the last position in the list. */
  constructor(onClose) {
    getElement("grade-buttons").append(...review.classes.map((name, index) => createElement(
      "button",
      { onclick: () => this.#addDecision(name) },
      createGrade(name),
      " ",
      index < 9 && createElement("kbd", { ariaHidden: "true" }, index + 1),
    )));
    getElement("undo").onclick = () => this.#undoLastDecision();
    getElement("previous-photo").onclick = () => this.#moveBy(-1);
    getElement("next-photo").onclick = () => this.#moveBy(1);
    getElement("close-viewer").onclick = () => this.#dialog.close();
    getElement("note").oninput = (event) => this.#noteDrafts.set(this.#key, event.target.value);
    // On the document, because the focus leaves the dialog when a focused control is removed.
    document.addEventListener("keydown", (event) => this.#dialog.open && this.#handleKey(event));
    this.#dialog.onclose = () => {
      if (this.#dialog.open) return; // reopened before this event was delivered
      this.#loadCount++;
      this.explanations?.setPhoto(null);
      history.replaceState(null, "", location.pathname);
      onClose(this.#keys[this.#index]);
    };
  }

  /** Open the photograph `key`. The arrows then move through `keys`, if those include it. */
  openPhoto(key, keys) {
    this.#keys = keys.includes(key) ? keys : [key];
    this.#showStatus("");
    this.#dialog.showModal();
    return this.#moveTo(key);
  }

  /** Show `key` without changing the position in the list. */
  async showPhoto(key) {
    const loadIndex = ++this.#loadCount;
    [this.#key, this.#photo] = [key, null];
    this.#dialog.ariaBusy = "true";
    this.explanations?.setPhoto(null);
    const [details, blob] = await Promise.all([
      requestJson(`photos/${key}`).catch((error) => error),
      sendRequest(`photos/${key}/image`).then((response) => response.blob()).catch((error) => error),
    ]);
    if (loadIndex !== this.#loadCount) return;
    const image = getElement("photo");
    let error = [details, blob].find((result) => result instanceof Error);
    URL.revokeObjectURL(image.src);
    image.hidden = Boolean(error);
    if (!error) {
      image.src = URL.createObjectURL(blob);
      error = await image.decode().catch(() => new Error("The photograph's file is damaged."));
      if (loadIndex !== this.#loadCount) return;
    }
    Object.assign(getElement("photo-error"), { hidden: !error, textContent: error?.message });
    this.#photo = { row: { key, name: key }, decisions: [], ...details, isVisible: !error };
    this.#zoom.resetZoom();
    this.#render();
    if (!error) this.explanations?.setPhoto(key);
    history.replaceState(null, "", `#${key}`);
    this.#dialog.ariaBusy = "false";
  }

  #moveTo(key) {
    if (this.#keys.includes(key)) this.#index = this.#keys.indexOf(key);
    return this.showPhoto(key);
  }

  /** From a neighbour, either direction returns to the list. */
  #moveBy(step) {
    const key = this.#keys[this.#index + (this.#key === this.#keys[this.#index] ? step : 0)];
    return key && !this.#isSaving && this.#moveTo(key);
  }

  #showStatus(text, isError = false) {
    Object.assign(getElement("decision-status"), { textContent: text, className: isError ? "error" : "" });
  }

  #render() {
    const { row, decisions, isVisible } = this.#photo;
    const reviewGrade = decisions.at(-1)?.label;
    const isListed = row.key === this.#keys[this.#index];
    Object.assign(getElement("photo-name"), { textContent: row.name, title: row.name });
    getElement("position").textContent = isListed ? `${formatCount(this.#index + 1)} of ${formatCount(this.#keys.length)}` : "";
    getElement("note").value = this.#noteDrafts.get(row.key) ?? "";
    getElement("undo").disabled = !this.#undoStorage.read([]).length;
    [...getElement("grade-buttons").children].forEach((button, index) => {
      Object.assign(button, { ariaPressed: String(review.classes[index] === reviewGrade), disabled: !isVisible });
    });
    const visit = ["patient", "eye", "visit"].filter((name) => name in row).map((name) => `${name} ${row[name]}`);
    getElement("summary").replaceChildren(createElement(
      "div",
      {},
      createParagraph("muted", visit.join(", ")),
      row.grade && createParagraph("", "Sheet ", createGrade(row.grade)),
      reviewGrade && createParagraph("", "Review ", createGrade(reviewGrade)),
      row.predicted && createParagraph("", "Model ", createPrediction(row, "severity "), row.outcome && row.outcome !== row.predicted && `: ${row.outcome}`),
      ...createProbabilityBars(row),
      createParagraph("muted", PREDICTION_SOURCES[row.prediction_source]),
      !row.predicted && !row.problem && row.split === "train" && createParagraph("muted", "No prediction is shown, because the model was trained on this photograph."),
      row.in_training_set === "yes" && createParagraph("notice", "The model was trained on this photograph."),
      row.warning && createParagraph("notice", row.warning),
      createTags(row),
    ));
    getElement("history").replaceChildren(...decisions.toReversed().map((decision) => createElement(
      "li",
      {},
      createGrade(decision.label),
      ` by ${decision.reviewer}, ${new Date(decision.decided_at).toLocaleString([], { dateStyle: "medium", timeStyle: "short" })}`,
      "saw_model" in decision && (decision.saw_model ? ", after seeing the model" : ", blind"),
      decision.is_author && createElement("button", { onclick: () => this.#undoDecision(decision.decision_id) }, "Undo"),
      createParagraph("muted", decision.note),
    )));
    const columns = [...review.columns.values()].filter(({ name }) => name in row && !name.startsWith("review"));
    getElement("values").replaceChildren(...columns.map(({ name, label }) =>
      createElement("tr", {}, createElement("th", {}, label), createElement("td", {}, formatValue(row[name])))));
  }

  /** Keys are ignored until a photograph is on screen, so that none is graded unseen. */
  async #addDecision(label) {
    if (this.#isSaving || !this.#photo?.isVisible) return;
    if (!getElement("edited-photo").hidden) return this.#showStatus("Not saved: show the original before grading it.", true);
    const { row: { key, name }, decisions } = this.#photo;
    const isLast = key === this.#keys.at(-1);
    const nextKey = key === this.#keys[this.#index] && !isLast ? this.#keys[this.#index + 1] : null;
    this.#isSaving = true;
    try {
      const previousId = decisions.at(-1)?.decision_id ?? null;
      const saved = await requestJson("decisions", { key, label, note: getElement("note").value, previous_id: previousId });
      this.#undoStorage.write([...this.#undoStorage.read([]), saved.decision_id]);
      this.#noteDrafts.delete(key);
      this.#showStatus(`Saved ${label} for ${name}.${isLast ? " That was the last photograph." : ""}`);
      if (this.#dialog.open) await (nextKey ? this.#moveTo(nextKey) : this.showPhoto(key));
    } catch (error) {
      this.#showStatus(error.status === 409 ? error.message : `Not saved. ${error.message}`, true);
      if (error.status === 409) await this.showPhoto(key);
    } finally {
      this.#isSaving = false;
    }
  }

  #undoLastDecision() {
    const decisionId = this.#undoStorage.read([]).at(-1);
    return decisionId ? this.#undoDecision(decisionId) : this.#showStatus("This tab has no decision to undo.");
  }

  async #undoDecision(decisionId) {
    if (this.#isSaving) return;
    const forgetDecision = () => this.#undoStorage.write(this.#undoStorage.read([]).filter((id) => id !== decisionId));
    this.#isSaving = true;
    try {
      const { key } = await requestJson(`decisions/${decisionId}/undo`, {});
      forgetDecision();
      await this.#moveTo(key);
      this.#showStatus(`Undid the decision for ${this.#photo?.row.name ?? key}.`);
    } catch (error) {
      this.#showStatus(error.message, true);
      if (error.status === 409) forgetDecision();
    } finally {
      this.#isSaving = false;
    }
  }

  #handleKey(event) {
    const { key, target } = event;
    if (target.id === "note") {
      if (event.isComposing || (key !== "Enter" && key !== "Escape")) return;
      event.preventDefault();
      return getElement("viewport").focus();
    }
    if (target.matches("select") || (target.type === "range" && key in PAN_DIRECTIONS)) return;
    const hasModifier = event.ctrlKey || event.metaKey || event.altKey;
    const action = hasModifier ? key === "z" && !event.altKey && this.#findAction("u", event) : this.#findAction(key, event);
    if (!action) return;
    event.preventDefault();
    action();
  }

  #findAction(key, { shiftKey, repeat }) {
    if (shiftKey && key in PAN_DIRECTIONS) return () => this.#zoom.panBy(...PAN_DIRECTIONS[key].map((sign) => sign * PAN_STEP));
    const letter = key.toLowerCase();
    const label = /^[1-9]$/.test(key) && review.classes[key - 1];
    if (repeat && (label || letter === "u")) return null; // a held key must not grade a series
    if (label) return () => this.#addDecision(label);
    const checkbox = letter in OVERLAY_KEYS && getElement(`show-${OVERLAY_KEYS[letter]}`);
    if (checkbox) return () => checkbox.click();
    return {
      arrowleft: () => this.#moveBy(-1),
      arrowright: () => this.#moveBy(1),
      u: () => this.#undoLastDecision(),
      n: () => getElement("note").focus(),
      "+": () => this.#zoom.zoomBy(ZOOM_STEP),
      "=": () => this.#zoom.zoomBy(ZOOM_STEP),
      "-": () => this.#zoom.zoomBy(1 / ZOOM_STEP),
      0: () => this.#zoom.resetZoom(),
    }[letter];
  }
}
