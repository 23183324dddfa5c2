// Shows a profile: its heading, its findings, and the tab that the URL names.

import { analysisCards, longestWaits } from "./analyses.js";
import { button, byId, el, refill } from "./dom.js";
import { Explorer } from "./explorer.js";
import { showFilters } from "./filters.js";
import { Model } from "./model.js";
import { change, store, stored, storedAll, storedRange } from "./state.js";
import { Timeline } from "./timeline.js";
import { headline, problemCount, trustCards } from "./trust.js";
import { amount, count, counted, seconds } from "./units.js";
/** @import { Scene } from "./explorer.js" */
/** @import { Chip } from "./filters.js" */
/** @import { Narrowing } from "./model.js" */

const TABS = { cpu: "CPU", wait: "Waits", io: "I/O", memory: "Memory", microarch: "Pipeline", calls: "Calls", trust: "Trust" };

/** The page of a profile, whose data may be replaced at any time. */
export class Report {
  /** @param {Data} data */
  constructor(data) {
    this.data = data;
    this.model = new Model(data);
    /** @type {Explorer | null} */
    this.explorer = null;
    /** The last scene, with what it was made from. Weighing again for a mere search would be slow. @type {{series: Series, key: string, scene: Scene} | null} */
    this.weighed = null;
    this.timeline = new Timeline(() => {
      this.weighed = null;
      this.show();
    });
  }

  /** @param {Data} data @param {boolean} mayBeAnother Whether another collection may have replaced the file. */
  update(data, mayBeAnother) {
    const isAnother = data.summary.collection?.unix_time_s !== this.data.summary.collection?.unix_time_s || data.duration_s < this.data.duration_s;
    if (mayBeAnother && isAnother) store({ time: null, thread: null }, false);
    this.data = data;
    this.model = new Model(data);
  }

  show() {
    const { data } = this;
    const { summary } = data;
    this.showHeading();
    /** @type {(keyof typeof TABS)[]} */
    const tabs = [...data.series.map(({ analysis }) => analysis), "trust"];
    const current = tabs.find((tab) => tab === stored("tab")) ?? tabs[0];
    const buttons = tabs.map((tab) => {
      const element = button(TABS[tab], () => change({ tab }), { "aria-current": String(tab === current) });
      if (tab === "trust" && problemCount(summary) > 0) element.append(el("b", {}, count(problemCount(summary))));
      return element;
    });
    refill(byId("tabs"), ...buttons);

    const waits = current === "wait" ? summary.wait : null;
    const canHideIdle = waits !== null && waits.idle.wait_s > 0 && waits.delaying.wait_s > 0;
    const hidesIdle = canHideIdle && stored("idle") === null;
    /** @type {Chip[]} */
    const chips = hidesIdle ? [[`Without ${seconds(waits.idle.wait_s)} of idle waits`, { idle: "shown" }]] : [];
    showFilters(chips, summary.filter?.description ?? null);
    byId("hide-idle").hidden = !canHideIdle || hidesIdle;
    byId("hide-idle").onclick = () => change({ idle: null });

    const series = data.series.find(({ analysis, steps }) => analysis === current && steps.length > 0);
    byId("explorer").hidden = !series;
    byId("no-samples").hidden = Boolean(series) || current === "trust" || current === "calls";
    refill(byId("lead"), waits && longestWaits(waits));
    refill(byId("details"), ...(current === "trust" ? trustCards(data) : analysisCards(data, current)));
    if (!series) return void (this.weighed = null);
    const scene = this.sceneOf(series, { range: storedRange("time"), threads: new Set(storedAll("thread")), hidesIdle });
    (this.explorer ??= new Explorer(scene)).show(scene);
  }

  /** Redraws after a change of size or theme. */
  redraw() {
    if (this.weighed) this.timeline.draw();
    this.explorer?.flame.layOut();
  }

  showHeading() {
    const { summary, duration_s } = this.data;
    const { collection, exit_status, findings } = summary;
    const target = collection?.target ?? "An unknown target";
    document.title = `${target} · safeprof`;
    refill(byId("target"), (byId("target").title = target));
    const facts = [
      seconds(duration_s),
      exit_status !== null && `exit status ${exit_status}`,
      collection?.unix_time_s && new Date(1000 * collection.unix_time_s).toLocaleString([], { dateStyle: "medium", timeStyle: "short" }),
      collection && `Linux ${collection.kernel}, ${collection.architecture}, ${counted(collection.cpus, "CPU")}`,
    ];
    refill(byId("facts"), facts.filter(Boolean).join(" · "));
    refill(byId("headline"), headline(summary));
    refill(byId("findings"), ...findings.map(({ text, command }) => el("li", {}, text, " ", el("code", {}, command))));
  }

  /** Also brings the timeline up to date. @param {Series} series @param {Narrowing} narrowing @returns {Scene} */
  sceneOf(series, narrowing) {
    const key = JSON.stringify([narrowing, ...narrowing.threads]);
    if (this.weighed?.series === series && this.weighed.key === key) return this.weighed.scene;
    const { data, model } = this;
    const weights = model.weigh(data, series, narrowing);
    const isAllCpuTime = series.analysis === "cpu" && !narrowing.range && narrowing.threads.size === 0;
    // That time has no stack, thread or timestamp, so no filter keeps any of it.
    const unsampled = isAllCpuTime && !data.summary.filter ? data.summary.cpu.unsampled_s * 1e9 : 0;
    /** @param {number} weight */
    const format = (weight) => amount(series, weight);
    const annotations = data.annotations.filter(({ analysis }) => analysis === series.analysis);
    const scene = { model, weights, sums: model.byFunction(weights), format, unsampled, hasMargins: isAllCpuTime, changes: null, annotations };
    this.weighed = { series, key, scene };

    const rest = unsampled > 0.005 * weights.whole ? `, and ${format(unsampled)} not sampled` : "";
    byId("selected").textContent = `${series.subject}: ${format(weights.whole)} in ${counted(weights.samples, "sample")}${rest}`;
    this.timeline.show(data, series, narrowing);
    return scene;
  }
}
