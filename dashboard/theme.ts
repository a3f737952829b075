import { createContext } from "preact";
import { useEffect, useState } from "preact/hooks";
import { recall, store } from "./stored.js";

export type Theme = "light" | "dark";

/** For what draws on a canvas, which a style sheet does not reach. */
export const ThemeContext = createContext<Theme>("light");

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (prefersDark.matches ? "dark" : "light");

/** The system's, unless the reader has chosen the other. */
export function useTheme(): [Theme, toggle: () => void] {
  const [system, setSystem] = useState(systemTheme);
  const [chosen, setChosen] = useState(() => recall<Theme>("localStorage", "theme"));
  useEffect(() => {
    const follow = (): void => setSystem(systemTheme());
    prefersDark.addEventListener("change", follow);
    return () => prefersDark.removeEventListener("change", follow);
  }, []);
  const theme = chosen ?? system;
  // Before any chart reads its colours.
  document.documentElement.dataset.theme = theme;
  const toggle = (): void => {
    const other = theme === "dark" ? "light" : "dark";
    const choice = other === system ? undefined : other;
    store("localStorage", "theme", choice);
    setChosen(choice);
  };
  return [theme, toggle];
}
