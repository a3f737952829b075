export type MaybePromise<T> = T | Promise<T>;

/** Goes on at once when the value is there, so that answers which need no waiting keep their order. */
export function andThen<Value, Next>(
  value: MaybePromise<Value>,
  next: (value: Value) => MaybePromise<Next>,
): MaybePromise<Next> {
  return value instanceof Promise ? value.then(next) : next(value);
}

export function allOf<Value>(values: readonly MaybePromise<Value>[]): MaybePromise<Value[]> {
  const ready = values.filter((value): value is Value => !(value instanceof Promise));
  return ready.length === values.length ? ready : Promise.all(values.map(async (value) => value));
}
