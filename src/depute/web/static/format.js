// Numbers, times and values as text for people.

let skew = 0;

/** Ages are counted on the store's clock, which the browser's may differ from. */
export const setClock = (time) => (skew = Date.parse(time) - Date.now());
export const now = () => Date.now() + skew;

export const number = (value) => value.toLocaleString("en-US");
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
export const words = (name) => name.replaceAll("_", " ");
export const sum = (rows, read) => rows.reduce((total, row) => total + read(row), 0);
export const clock = (time) => new Date(time).toLocaleTimeString("en-GB");
export const asText = (value) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export function duration(seconds) {
  const [minutes, hours] = [Math.floor(seconds / 60), Math.floor(seconds / 3600)];
  if (seconds < 1) return `${Math.max(Math.round(seconds * 1000), 0)} ms`;
  if (seconds < 60) return `${seconds < 10 ? seconds.toFixed(1) : Math.floor(seconds)} s`;
  if (hours < 1) return `${minutes} min ${Math.floor(seconds % 60)} s`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

export const between = (from, to) => ((to ? Date.parse(to) : now()) - Date.parse(from)) / 1000;

export function relative(time) {
  const seconds = between(time);
  const size = Math.abs(seconds);
  const [unit, length] =
    [
      ["d", 86400],
      ["h", 3600],
      ["min", 60],
      ["s", 1],
    ].find(([, one]) => size >= one) ?? [];
  if (size < 2) return "just now";
  const amount = `${Math.floor(size / length)} ${unit}`;
  return seconds > 0 ? `${amount} ago` : `in ${amount}`;
}

export function bytes(size) {
  if (size < 1024) return counted(size, "byte");
  return size < 2 ** 20 ? `${(size / 1024).toFixed(1)} KiB` : `${(size / 2 ** 20).toFixed(1)} MiB`;
}

/** In whatever currency the application counts. A small cost keeps two digits, and is never shown as nothing. */
export const cost = (amount) =>
  amount.toLocaleString(
    "en-US",
    amount && amount < 0.1 ? { maximumSignificantDigits: 2 } : { minimumFractionDigits: 2, maximumFractionDigits: 2 },
  );
