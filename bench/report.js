export const MIB = 1024 * 1024;

export const whole = (value) => Math.round(value).toLocaleString("en");
export const verdict = (holds) => (holds ? "holds" : "MISSED");

export function median(values) {
  return values.toSorted((a, b) => a - b)[Math.floor(values.length / 2)];
}

export function printRow(name, cells) {
  console.log(name.padEnd(30) + cells.map((cell) => cell.padStart(15)).join(""));
}

export function printHeading(name, cells) {
  console.log();
  printRow(name, cells);
}

/** A measurement that fails does not stop the others. */
export async function attempt(name, run) {
  try {
    await run();
  } catch (error) {
    console.error(`${name} failed. ${error.message}`);
    process.exitCode = 1;
  }
}
