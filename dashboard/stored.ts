// A browser may forbid storage, and then the page merely forgets when it is reloaded.

type Shelf = "localStorage" | "sessionStorage";

export function recall<Value>(shelf: Shelf, key: string): Value | undefined {
  try {
    return (JSON.parse(window[shelf].getItem(`holdfast-${key}`) ?? "null") as Value | null) ?? undefined;
  } catch {
    return undefined;
  }
}

export function store(shelf: Shelf, key: string, value: unknown): void {
  try {
    window[shelf].setItem(`holdfast-${key}`, JSON.stringify(value ?? null));
  } catch {
    return;
  }
}
