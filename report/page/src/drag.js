// Selects a range of time by dragging across a timeline.

/** A shorter drag is a click. */
const MIN_DRAG_PIXELS = 3;

/**
 * Both callbacks get the range as shares of the width, or null for a click.
 * @param {HTMLElement} tracks
 * @param {(shares: TimeRange | null) => void} preview
 * @param {(shares: TimeRange | null) => void} select
 */
export function onDrag(tracks, preview, select) {
  tracks.addEventListener("pointerdown", (start) => {
    if (start.button !== 0) return;
    const { left, width } = tracks.getBoundingClientRect();
    /** @param {PointerEvent} event @returns {TimeRange | null} */
    const rangeTo = (event) => {
      const [from, to] = [start, event].map(({ clientX }) => Math.min(Math.max((clientX - left) / width, 0), 1)).sort((a, b) => a - b);
      return Math.abs(event.clientX - start.clientX) < MIN_DRAG_PIXELS ? null : [from, to];
    };
    tracks.setPointerCapture(start.pointerId);
    tracks.onpointermove = (event) => preview(rangeTo(event));
    tracks.onpointerup = (event) => select(rangeTo(event));
    tracks.onlostpointercapture = () => (tracks.onpointermove = tracks.onpointerup = null);
  });
}
