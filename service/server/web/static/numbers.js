// Number clamping and formatting.

export const clamp = (value, min, max) => Math.max(Math.min(value, max), min);

export const formatInteger = (value) => value.toLocaleString("en");

export const formatCount = (count, noun) => `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;

// Rounds `value` to `digits` significant digits, but keeps every digit of the integer part.
// Nonzero magnitudes outside [1e-3, 1e7) use scientific notation.
export function formatNumber(value, digits = 4) {
  const magnitude = Math.abs(value);
  const rounded = Number(value.toPrecision(digits));
  let text = String(magnitude >= 10 ** digits && magnitude < 1e7 ? Math.round(value) : rounded);
  if (magnitude >= 1e7 || (magnitude > 0 && magnitude < 1e-3)) text = value.toExponential(Math.max(digits - 3, 0));
  return text.replace("e+", "e").replaceAll("-", "−");
}
