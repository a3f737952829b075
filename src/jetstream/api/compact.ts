/** Drops the fields that are undefined, so that a configuration equals its own stored copy. */
export function compact<Fields extends object>(fields: Fields): Fields {
  const copy = { ...fields };
  for (const key in copy) if (copy[key] === undefined) delete copy[key];
  return copy;
}

export function nonEmpty<Item>(list: readonly Item[]): readonly Item[] | undefined {
  return list.length > 0 ? list : undefined;
}
