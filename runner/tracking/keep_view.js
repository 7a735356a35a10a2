// MLflow applies a saved view only on the first visit, and forgets its columns on Back or a reload.
// It does keep the user's own view, in localStorage. So this makes a sweep's saved view the user's own.
(() => {
  const FACETS = ["searchFilter", "orderByKey", "orderByAsc"];
  const DEFAULTS = {
    "mlflow.workflowType_v1": '"machine_learning"', // or every page opens in the GenAI screens, which show no runs
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": "true", // its panel would cover a third of the table
  };
  const NARROW_PX = 1600;
  const CARD = '[data-testid="experiment-view-compare-runs-card"]';
  const ROOM_FOR_NAMES = `
    ${CARD} > div:has(.scatterlayer .point) { margin-left: 330px; contain: inline-size; }
    ${CARD} :is(div:has(.scatterlayer .point), .main-svg) { overflow: visible; }
    .js-plotly-plot .ytitle { display: none; }`;

  function place() {
    const [path, search] = location.hash.split("?");
    const experiment = path.match(/^#\/experiments\/(\d+)(\/runs)?$/)?.[1];
    const stored = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
    return { experiment, stored, query: new URLSearchParams(search) };
  }

  function savedView(experiment, key) {
    const request = new XMLHttpRequest(); // synchronous, so that MLflow's own code starts after it
    request.open("GET", `ajax-api/2.0/mlflow/experiments/get?experiment_id=${experiment}`, false);
    request.send();
    const tags = request.status === 200 ? JSON.parse(request.responseText).experiment.tags : [];
    const tag = tags?.find((one) => one.key === `mlflow.sharedViewState.${key}`);
    return tag && JSON.parse(JSON.parse(tag.value).state);
  }

  function adoptView() {
    const { experiment, stored, query } = place();
    const isFirstVisit = experiment && !localStorage[`torch-matrix-seen-${experiment}`];
    if (experiment) localStorage[`torch-matrix-seen-${experiment}`] = "true";
    const key = query.get("viewStateShareKey") ?? (isFirstVisit && !query.get("searchFilter") ? "sweeps" : null);
    const view = experiment && key && savedView(experiment, key);
    if (!view) return false;
    localStorage[stored] = JSON.stringify(view);
    localStorage[`torch-matrix-run-of-${key}`] = view.sweepRun ?? "";
    query.delete("viewStateShareKey");
    FACETS.forEach((facet) => query.set(facet, view[facet]));
    history.replaceState(history.state, "", `#/experiments/${experiment}/runs?${query}`);
    return true;
  }

  // Over a sweep's cells: a link to its report, room for the names in its charts, and a folded sidebar.
  const link = Object.assign(document.createElement("a"), { textContent: "Report, with intervals and charts" });
  link.style = "position:fixed;top:16px;right:28px;z-index:1;font:600 13px system-ui";
  link.append(Object.assign(document.createElement("style"), { textContent: ROOM_FOR_NAMES }));
  let hasFolded = false;

  function decorate() {
    const { experiment, query } = place();
    const sweep = query.get("searchFilter")?.match(/tags\.sweep_id = '([\w-]+)'/)?.[1];
    const run = experiment && localStorage[`torch-matrix-run-of-${sweep}`];
    if (!run) return link.remove();
    link.href = `#/experiments/${experiment}/runs/${encodeURIComponent(run)}/artifacts/report.html`;
    if (!link.isConnected) document.body.append(link);
    const toggle = document.querySelector('[aria-label="Toggle sidebar"]');
    if (toggle && !hasFolded && innerWidth < NARROW_PX) toggle.click();
    hasFolded ||= Boolean(toggle);
  }

  Object.entries(DEFAULTS).forEach(([key, value]) => (localStorage[key] ??= value));
  adoptView();
  addEventListener("popstate", () => adoptView() && location.reload());
  // MLflow's router announces no change of page.
  setInterval(() => (place().query.has("viewStateShareKey") || !adoptView() ? decorate() : location.reload()), 300);
})();
