import { Store } from "./store";

export type Theme = "light" | "dark";

const stored = "glovebox.theme";
const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (system.matches ? "dark" : "light");

export const theme = new Store<Theme>("light");

function apply(): void {
  const chosen = (localStorage.getItem(stored) as Theme | null) ?? systemTheme();
  document.documentElement.dataset.theme = chosen;
  theme.set(chosen);
}

apply();
system.addEventListener("change", apply);

/** Choosing the system's own theme goes back to following it. */
export function chooseTheme(next: Theme): void {
  next === systemTheme() ? localStorage.removeItem(stored) : localStorage.setItem(stored, next);
  apply();
}

/** Reads the style sheet's colours and fonts, for what draws by itself. */
export function styleValue(name: string): string {
  return getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);
}
