import type { JSX } from "preact";
import { visible } from "../format.js";
import { type Fact, Facts } from "./basics.js";
import { Icon } from "./icon.js";

export function Settings({ facts, config }: { facts: readonly Fact[]; config: object }): JSX.Element {
  return (
    <section>
      <h2>Details</h2>
      <div class="card">
        <Facts facts={facts} />
        <details class="config">
          <summary>
            <Icon name="open" />
            The whole configuration
          </summary>
          <pre>{visible(JSON.stringify(config, undefined, 2), "\n")}</pre>
        </details>
      </div>
    </section>
  );
}
