// The viewer's overlays, edit sliders and second opinion. A blind review does not load this module.

import {
  createElement, createGrade, createParagraph, createPrediction, createProbabilityBars, formatValue,
  getElement, requestJson, review,
} from "./common.js";

const NEIGHBOUR_HEADINGS = { similar: "Similar case", opponent: "Opponent" };
const SLIDERS = ["curvature", "width"]; // their values are base-2 logarithms of factors
const LOADING_TEXT = "Running the model. Its first use takes longer.";

/** Requests one path at a time, and shows only the response to the latest. */
class Loader {
  #requestedPath = null;
  #isBusy = false;

  constructor(status, loadingText, render) {
    Object.assign(this, { status, loadingText, render });
  }

  /** A null `path` cancels the pending result. */
  async load(path) {
    this.#requestedPath = path;
    this.status.replaceChildren(path ? createElement("span", { className: "muted" }, this.loadingText) : "");
    if (this.#isBusy || !path) return;
    this.#isBusy = true;
    const result = await requestJson(path).catch((error) => error);
    this.#isBusy = false;
    if (path !== this.#requestedPath) return this.load(this.#requestedPath);
    this.status.replaceChildren();
    if (result instanceof Error) this.status.append(createElement("span", { className: "error" }, result.message));
    else this.render(result);
  }
}

function createShape(tag, attributes, text = "") {
  const shape = document.createElementNS(getElement("landmarks").namespaceURI, tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  shape.textContent = text;
  return shape;
}

const showImage = (id, src) => Object.assign(getElement(id), { src, hidden: false });
const isChecked = (name) => getElement(`show-${name}`).checked;
const readFactor = (name) => Number((2 ** getElement(name).value).toFixed(2));

export class Explanations {
  #key = null;
  #vessels = new Loader(getElement("vessel-status"), "", ({ image }) => showImage("vessel-overlay", image));
  #landmarks = new Loader(getElement("landmark-status"), "", (result) => this.#renderLandmarks(result));
  #sensitivity = new Loader(getElement("sensitivity-status"), LOADING_TEXT, (result) => this.#renderSensitivity(result));
  #edit = new Loader(getElement("edit-result"), LOADING_TEXT, (result) => this.#renderEdit(result));
  #opinion = new Loader(getElement("opinion"), "Loading the second opinion.", (result) => this.#renderOpinion(result));

  /** `onOpen` receives the key of a neighbour that the user selects. */
  constructor(onOpen) {
    this.onOpen = onOpen;
    getElement("show-vessels").onchange = () => this.#updateVessels();
    getElement("show-disc").onchange = getElement("show-quadrants").onchange = () => this.#updateLandmarks();
    getElement("show-sensitivity").onchange = getElement("concept").onchange = () => this.#updateSensitivity();
    for (const name of SLIDERS) getElement(name).oninput = () => this.#updateEdit();
    getElement("reset-edit").onclick = () => {
      this.#resetEdit();
      getElement("viewport").focus();
    };
  }

  /** Show the explanations of the photograph `key`, or of none if it is null. */
  setPhoto(key) {
    this.#key = key;
    this.#updateVessels();
    this.#updateLandmarks();
    this.#updateSensitivity();
    this.#resetEdit();
    this.#opinion.load(this.#buildPath("opinion", true));
  }

  #buildPath(resource, isRequested) {
    return this.#key && isRequested ? `photos/${this.#key}/${resource}` : null;
  }

  #updateVessels() {
    getElement("vessel-overlay").hidden = true;
    this.#vessels.load(this.#buildPath("vessels", isChecked("vessels")));
  }

  #updateLandmarks() {
    getElement("landmarks").replaceChildren();
    this.#landmarks.load(this.#buildPath("landmarks", isChecked("disc") || isChecked("quadrants")));
  }

  #updateSensitivity() {
    const isRequested = review.has_model && isChecked("sensitivity");
    getElement("sensitivity-overlay").hidden = true;
    if (!isRequested) getElement("concept-field").hidden = true;
    const parameters = new URLSearchParams({ concept: getElement("concept").value });
    this.#sensitivity.load(this.#buildPath(`sensitivity?${parameters}`, isRequested));
  }

  #resetEdit() {
    for (const name of SLIDERS) getElement(name).value = 0;
    this.#updateEdit();
  }

  #updateEdit() {
    const factors = Object.fromEntries(SLIDERS.map((name) => [name, readFactor(name)]));
    for (const name of SLIDERS) {
      getElement(`${name}-factor`).textContent = getElement(name).ariaValueText = `× ${factors[name].toFixed(2)}`;
    }
    const isEdited = SLIDERS.some((name) => factors[name] !== 1);
    getElement("reset-edit").hidden = !isEdited;
    this.#setEditVisible(false);
    this.#edit.load(this.#buildPath(`edit?${new URLSearchParams(factors)}`, isEdited));
  }

  /** The vessel and sensitivity overlays belong to the original, so an edit hides them. */
  #setEditVisible(isVisible) {
    getElement("edited-photo").hidden = getElement("edit-badge").hidden = !isVisible;
    getElement("layers").classList.toggle("edited", isVisible);
  }

  #renderLandmarks({ centre: [x, y], disc_radii: radii, quadrants }) {
    const { naturalWidth: width, naturalHeight: height } = getElement("photo");
    const shapes = [];
    const notes = radii ? [] : ["No optic disc was found."];
    if (isChecked("disc") && radii) shapes.push(createShape("ellipse", { cx: x, cy: y, rx: radii[0], ry: radii[1] }));
    if (isChecked("quadrants")) {
      shapes.push(createShape("line", { x1: x, x2: x, y2: height }), createShape("line", { y1: y, y2: y, x2: width }));
      const size = Math.max(1 / 55, 11 / getElement("viewport").clientWidth) * width;
      for (const [name, [vesselWidth, tortuosity]] of Object.entries(quadrants)) {
        if (vesselWidth === null || tortuosity === null) continue;
        const [isLeft, isUpper] = [name.endsWith("left"), name.startsWith("upper")];
        const attributes = {
          x: isLeft ? size / 2 : width - size / 2,
          y: isUpper ? 1.4 * size : height - 0.7 * size,
          "font-size": size,
          "text-anchor": isLeft ? "start" : "end",
        };
        shapes.push(createShape("text", attributes, `${formatValue(vesselWidth)} px, ${formatValue(tortuosity)} rad/px`));
      }
      if (shapes.at(-1).tagName === "text") notes.push("The corners give each quadrant's major vessel width and tortuosity.");
    }
    getElement("landmarks").setAttribute("viewBox", `0 0 ${width} ${height}`);
    getElement("landmarks").replaceChildren(...shapes);
    getElement("landmark-status").textContent = notes.join(" ");
  }

  #renderSensitivity(result) {
    showImage("sensitivity-overlay", result.image);
    const options = Object.entries(result.concepts).map(([name, label]) => new Option(label, name, false, name === result.concept));
    getElement("concept").replaceChildren(...options);
    getElement("concept-field").hidden = false;
    getElement("sensitivity-status").textContent = [
      `More of this concept would favour ${result.class_name} in yellow regions, and oppose it in blue ones.`,
      result.is_encoded ? "" : "The network does not encode this concept, so the map is unreliable.",
      result.caveat,
    ].join(" ");
  }

  #renderEdit(result) {
    getElement("edited-photo").src = result.image;
    getElement("edit-badge").replaceChildren("Edited: ", createPrediction(result.prediction));
    this.#setEditVisible(true);
    getElement("edit-result").append(createElement(
      "div",
      {},
      createParagraph("", "The edited eye is ", createPrediction(result.prediction), "."),
      ...createProbabilityBars(result.prediction),
      createParagraph("muted", "With both factors at 1, it is ", createPrediction(result.sham_prediction), ". ", result.caveat),
      !result.is_in_training_range && createParagraph("notice", "These vessels are outside the training set's range, so the grade is an extrapolation."),
    ));
  }

  #renderOpinion({ predicted, rule, neighbours, caveat }) {
    if (!rule) return getElement("opinion").append(createParagraph("muted", "There is no second opinion for this photograph."));
    const figures = Object.entries(neighbours).map(([kind, neighbour]) => {
      const heading = NEIGHBOUR_HEADINGS[kind];
      const path = neighbour.is_in_gallery ? `photos/${neighbour.key}/thumbnail` : review.has_model && neighbour.key && `neighbours/${neighbour.key}`;
      const image = path && createElement("img", { alt: heading, src: `api/${path}` });
      const title = `Open ${neighbour.name}`;
      const text = neighbour.sentence || (neighbour.key ? `Training image ${neighbour.key}.` : "There is none.");
      return createElement(
        "figure",
        {},
        neighbour.is_in_gallery ? createElement("button", { title, onclick: () => this.onOpen(neighbour.key) }, image) : image,
        createElement("figcaption", {}, createElement("strong", {}, `${heading}. `), text),
      );
    });
    getElement("opinion").append(
      createElement("h3", {}, "Second opinion: ", createGrade(predicted)),
      createParagraph("muted", "A separate network, which sees only the vessel measures. ", caveat),
      createParagraph("", createElement("strong", {}, "Rule. "), rule),
      createElement("div", { className: "neighbours" }, ...figures),
    );
  }
}
