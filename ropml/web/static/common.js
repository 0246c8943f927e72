// Requests and DOM construction. Strings become text nodes, and are never parsed as HTML.

const CLASS_COLOURS = ["#0072B2", "#E69F00", "#B2182B", "#009E73", "#CC79A7", "#56B4E9", "#000000"];
const TAGS = {
  is_error: "model differs from grade",
  has_disagreement: "models disagree",
  is_likely_error: "likely label error",
};

/** The server's description of the review, with `columns` as a Map by name. */
export const review = {};

export const getElement = (id) => document.getElementById(id);

export function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children.filter((child) => child || child === 0));
  return element;
}

export const createParagraph = (className, ...children) => createElement("p", { className }, ...children);

/** Fetch `api/path`. A `body` makes it a POST. Rejects with the server's reason as the message. */
export async function sendRequest(path, body) {
  const isFile = body instanceof Blob;
  const options = body && {
    method: "POST",
    headers: { "Content-Type": isFile ? "application/octet-stream" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
  };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The server does not respond. Start `ropml review` again.");
  });
  if (response.ok) return response;
  const { detail } = await response.json().catch(() => ({}));
  const message = typeof detail === "string" ? detail : `The request failed with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export const requestJson = async (path, body) => (await sendRequest(path, body)).json();

export async function loadReview() {
  const description = await requestJson("review");
  const columns = new Map(description.columns.map((column) => [column.name, column]));
  Object.assign(review, description, { columns });
}

/** Read and write this tab's state, separately for each directory, reviewer and mode. */
export function createTabStorage(name) {
  const key = JSON.stringify([name, review.title, review.reviewer, review.is_blind]);
  return {
    read: (fallback) => JSON.parse(sessionStorage.getItem(key)) ?? fallback,
    write: (value) => sessionStorage.setItem(key, JSON.stringify(value)),
  };
}

export function formatValue(value) {
  if (typeof value !== "number" || Number.isInteger(value)) return String(value);
  return String(Number(Math.abs(value) >= 100 ? value.toFixed(1) : value.toPrecision(3)));
}

export const formatCount = (count) => count.toLocaleString("en");

function applyClassColour(element, className) {
  const colour = CLASS_COLOURS[review.classes.indexOf(className) % CLASS_COLOURS.length];
  element.style.setProperty("--colour", colour ?? "#8a949e");
  return element;
}

export const createGrade = (name) => applyClassColour(createElement("span", { className: "grade" }, name), name);

export function createPrediction(row, severityLabel = "") {
  const severity = row.severity === undefined ? "" : ` (${severityLabel}${row.severity.toFixed(1)})`;
  return createElement("span", { title: severity && "Grade, and severity from 1 to 9" }, createGrade(row.predicted), severity);
}

export function createProbabilityBars(row) {
  return review.classes.filter((name) => `p_${name}` in row).map((name) => {
    const bar = applyClassColour(createElement("i"), name);
    bar.style.setProperty("--fraction", `${100 * row[`p_${name}`]}%`);
    const [label, value] = [name, row[`p_${name}`].toFixed(2)].map((text) => createElement("span", {}, text));
    return createElement("div", { className: "probability" }, label, bar, value);
  });
}

export function createTags(row) {
  const texts = Object.keys(TAGS).filter((name) => row[name] === "yes").map((name) => TAGS[name]);
  if (row.problem) texts.push(`not gradable: ${row.problem}`);
  if (row.warning) texts.push("out of distribution");
  return createElement("span", { className: "tags" }, ...texts.map((text) => createElement("span", {}, text)));
}
