/** A `DurableStore` in memory. */
export class MapStore {
  values = new Map();

  async swap({ key, expected, value }) {
    const found = this.values.get(key);
    if (Buffer.compare(found ?? Buffer.of(), expected ?? Buffer.of()) !== 0) return { swapped: false, found };
    if (value) this.values.set(key, Buffer.from(value));
    else this.values.delete(key);
    return { swapped: true };
  }

  async *unfinished() {
    for (const [key, value] of this.values) yield { key, value };
  }
}
