// Keeps a part of a page up to date.

import { patch } from "./dom.js";
import { notice } from "./parts.js";

/**
 * Runs `job` again and again, until `signal`. A hidden tab asks nothing, and a cluster that is slow
 * to answer is asked less often.
 * @param {AbortSignal} signal
 * @param {number} pauseMs
 * @param {Element} trouble Shows why the last run failed.
 * @param {() => Promise<unknown>} job
 */
export async function poll(signal, pauseMs, trouble, job) {
  for (let runs = 0; !signal.aborted; runs++) {
    let tookMs = 0;
    if (!document.hidden || runs === 0) {
      const began = performance.now();
      try {
        await job();
        patch(trouble);
      } catch (error) {
        patch(trouble, notice(error));
      }
      tookMs = performance.now() - began;
    }
    // One slow answer is what a failover looks like, and must not delay the news of its end.
    await new Promise((resolve) => setTimeout(resolve, Math.max(pauseMs, 2 * (tookMs - 1500))));
  }
}
