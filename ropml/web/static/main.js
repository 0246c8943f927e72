import { createParagraph, getElement, loadReview, review } from "./common.js";
import { Gallery } from "./gallery.js";
import { Uploads } from "./uploads.js";
import { Viewer } from "./viewer.js";

const BLIND_NOTICE = "Blind review: nothing of the model is sent to this page, and only your own blind decisions are shown.";

function renderHeader() {
  document.title = `${review.title}: ropml review`;
  getElement("title").textContent = review.title;
  getElement("reviewer").textContent = `Reviewing as ${review.reviewer}`;
  const notices = [...(review.is_blind ? [BLIND_NOTICE] : []), ...review.notices];
  getElement("notices").replaceChildren(...notices.map((text) => createParagraph("notice", text)));
}

async function startApp() {
  await loadReview();
  renderHeader();
  const capabilities = { results: !review.is_blind, model: review.has_model };
  for (const element of document.querySelectorAll("[data-needs]")) {
    if (capabilities[element.dataset.needs]) element.hidden = false;
    else if (review.is_blind) element.remove();
  }
  getElement("filter-panel").open = matchMedia("(min-width: 50rem)").matches;

  const gallery = new Gallery((key) => viewer.openPhoto(key, gallery.keys));
  const viewer = new Viewer((key) => gallery.focusCard(key));
  const reloadGallery = async () => {
    await loadReview();
    renderHeader();
    gallery.filters.renderControls();
    await gallery.runQuery();
  };
  const uploads = review.has_model && new Uploads((key, keys) => viewer.openPhoto(key, keys), reloadGallery);
  // By default, the browser would replace the page with the dropped file.
  document.ondragover = (event) => event.preventDefault();
  document.ondrop = (event) => {
    event.preventDefault();
    if (uploads) uploads.addDroppedItems(event.dataTransfer);
    else getElement("gallery-error").textContent = "Photographs can be added only in a review that shows a study's model.";
  };
  const loadExplanations = async () => {
    const { Explanations } = await import("./explanations.js");
    viewer.explanations = new Explanations((key) => viewer.showPhoto(key));
  };
  await Promise.all([gallery.runQuery(), review.is_blind || loadExplanations()]);
  window.onhashchange = () => /^#[0-9a-f]{16}$/.test(location.hash) && viewer.openPhoto(location.hash.slice(1), gallery.keys);
  window.onhashchange();
}

startApp().catch((error) => { getElement("gallery-error").textContent = error.message; });
