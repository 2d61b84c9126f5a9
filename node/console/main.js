// Shows the page that the address names, once the user is known.

import { Refusal, heartbeat, setLogin } from "./api.js";
import { html, patch } from "./dom.js";
import { groupPage } from "./pages/group.js";
import { groupsPage } from "./pages/groups.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { topicPage } from "./pages/topic.js";
import { topicsPage } from "./pages/topics.js";
import { badge, button, empty } from "./parts.js";
import { poll } from "./poll.js";

/** Each with the entry of the menu that it belongs to. */
const PAGES = [
  { path: "", menu: "Cluster", build: overviewPage },
  { path: "topics", menu: "Topics", build: topicsPage },
  { path: "topic", menu: "Topics", build: topicPage },
  { path: "groups", menu: "Groups", build: groupsPage },
  { path: "group", menu: "Groups", build: groupPage },
];

const [bar, main] = [document.querySelector("#bar"), document.querySelector("#page")];
const trouble = html("div", { class: "outage" });
let [session, visit] = [new AbortController(), new AbortController()];
/** @type {About | undefined} */
let about;

function route() {
  const [, path = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { page: PAGES.find((it) => it.path === path), query: new URLSearchParams(query) };
}

function showBar() {
  const links = PAGES.filter((it, index) => it.menu !== PAGES[index - 1]?.menu).map(
    ({ path, menu }) =>
      html("a", { href: `#/${path}`, "aria-current": route().page?.menu === menu && "page" }, menu),
  );
  const brand = html(
    "a",
    { class: "brand", href: "#/" },
    html("img", { src: "console/icon.svg", alt: "" }),
    "Stamplog",
  );
  const who = about && [
    html("span", { title: `Stamplog ${about.version}` }, `through node ${about.node}`),
    about.user !== null && badge(about.user),
    about.user !== null && button("Log out", askForLogin),
  ];
  if (bar) patch(bar, brand, html("nav", {}, about && links), html("div", { class: "who" }, who));
}

function showPage() {
  if (!about) return;
  visit.abort();
  visit = new AbortController();
  const { page, query } = route();
  const content = page?.build({ query, signal: visit.signal }) ?? empty("There is no such page.");
  main?.replaceChildren(trouble, content);
  showBar();
}

function askForLogin() {
  session.abort();
  visit.abort();
  setLogin(null);
  about = undefined;
  main?.replaceChildren(loginPage(begin));
  showBar();
}

function begin() {
  const { signal } = (session = new AbortController());
  main?.replaceChildren(trouble);
  poll(signal, 500, trouble, async () => {
    try {
      const [isFirst, answer] = [!about, await heartbeat()];
      if (signal.aborted) return;
      about = answer;
      (isFirst ? showPage : showBar)();
    } catch (error) {
      if (!(error instanceof Refusal && error.status === 401)) throw error;
      if (!signal.aborted) askForLogin();
    }
  });
}

addEventListener("hashchange", showPage);
showBar();
begin();
