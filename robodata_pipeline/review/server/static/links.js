// Carries the server's secret from the list of datasets to the page that one of Dagster's links opens.

const STORED_AS = "robodata-review";
const notice = document.getElementById("locked"); // only a link's page has it

/** Goes on to the dataset and episode that the link names, if the stored secret is this server's. */
async function follow() {
  const list = localStorage.getItem(STORED_AS);
  const dataset = encodeURIComponent(new URLSearchParams(location.search).get("dataset"));
  if (/^\/\w+\/$/.test(list) && (await fetch(list)).status !== 403) location.replace(`${list}${dataset}/${location.hash}`);
  else notice.hidden = false;
}

if (notice) {
  addEventListener("storage", follow);
  follow();
} else {
  localStorage.setItem(STORED_AS, location.pathname);
  if (location.hash === "#dagster") location.replace(document.getElementById("dagster").href);
}
