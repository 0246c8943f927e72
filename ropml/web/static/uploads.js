// Grading dropped or chosen files, one at a time.

import { createElement, createParagraph, createPrediction, createTags, getElement, requestJson } from "./common.js";

const IGNORED_FILES = /^(\..*|thumbs\.db|desktop\.ini)$/i;

/** Return the files in a dropped entry, searching directories recursively. */
async function listFiles(entry) {
  if (entry.isFile) return [await new Promise((resolve, reject) => entry.file(resolve, reject))];
  const [reader, files] = [entry.createReader(), []];
  for (let batch; (batch = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const child of batch) if (!IGNORED_FILES.test(child.name)) files.push(...await listFiles(child));
  }
  return files;
}

export class Uploads {
  #dialog = getElement("uploads");
  #queue = Promise.resolve();
  #keys = [];
  #counts = { total: 0, graded: 0, refused: 0 };

  /** `onOpen` receives a key and all uploaded keys. `onFinish` is called when the queue empties. */
  constructor(onOpen, onFinish) {
    Object.assign(this, { onOpen, onFinish });
    getElement("open-uploads").onclick = () => this.#dialog.showModal();
    getElement("close-uploads").onclick = () => this.#dialog.close();
    getElement("files").onchange = (event) => {
      this.#enqueueFiles([...event.target.files]);
      event.target.value = "";
    };
  }

  async addDroppedItems(dataTransfer) {
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const files = await Promise.all(items.map((item) => {
      const entry = item.webkitGetAsEntry();
      return entry?.isDirectory ? listFiles(entry) : item.getAsFile();
    }));
    if (!items.length) return;
    getElement("viewer").close();
    this.#dialog.showModal();
    this.#enqueueFiles(files.flat());
  }

  #enqueueFiles(files) {
    const allowsOutOfDistribution = getElement("allow-out-of-distribution").checked;
    for (const file of files) {
      const status = createParagraph("muted", "Waiting");
      const item = createElement("li", {}, createElement("div", {}, createElement("strong", {}, file.name), status));
      getElement("upload-results").append(item);
      this.#queue = this.#queue.then(() => this.#gradeFile(file, allowsOutOfDistribution, item, status));
    }
    this.#counts.total += files.length;
    this.#renderProgress();
  }

  async #gradeFile(file, allowsOutOfDistribution, item, status) {
    status.textContent = "Grading. The model's first use takes longer.";
    const parameters = new URLSearchParams({ name: file.name, allow_out_of_distribution: allowsOutOfDistribution });
    try {
      const { card, is_new: isNew } = await requestJson(`photos?${parameters}`, file);
      if (!this.#keys.includes(card.key)) this.#keys.push(card.key);
      const prefix = isNew ? "" : `Already in the gallery, as ${card.name}. `;
      status.replaceWith(createParagraph("", prefix, card.predicted && createPrediction(card), createTags(card)));
      const onclick = () => this.onOpen(card.key, [...this.#keys]);
      item.append(createElement("button", { onclick, ariaLabel: `Open ${file.name}` }, "Open"));
      this.#counts.graded++;
    } catch (error) {
      status.replaceWith(createParagraph("", createElement("span", { className: "error" }, "Refused: "), error.message));
      this.#counts.refused++;
    }
    if (this.#renderProgress()) this.onFinish();
  }

  /** Return whether the queue is empty. */
  #renderProgress() {
    const { total, graded, refused } = this.#counts;
    Object.assign(getElement("upload-progress"), { hidden: !total, max: total || 1, value: graded + refused });
    getElement("upload-status").textContent = `${graded + refused} of ${total} done: ${graded} graded, ${refused} refused.`;
    return graded + refused === total;
  }
}
