/** A synchronous virtual clock. Set `time` directly to simulate a paused process, whose timers do not fire. */
export class ManualClock {
  time = 0;
  timers = new Set();

  now = () => this.time;

  timer(ms, callback) {
    const timer = { due: this.time + ms, callback };
    this.timers.add(timer);
    return () => this.timers.delete(timer);
  }

  advance(ms) {
    const end = this.time + ms;
    for (;;) {
      const [next] = [...this.timers].sort((a, b) => a.due - b.due);
      if (!next || next.due > end) break;
      this.timers.delete(next);
      this.time = Math.max(this.time, next.due);
      next.callback();
    }
    this.time = end;
  }
}
