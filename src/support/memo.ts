/** Remembers the result for the last text that it was given. Messages come in runs on one subject. */
export function rememberingLast<Result>(compute: (text: string) => Result): (text: string) => Result {
  let lastText: string | undefined;
  let lastResult: Result;
  return (text) => {
    if (text !== lastText) {
      lastResult = compute(text);
      lastText = text;
    }
    return lastResult;
  };
}
