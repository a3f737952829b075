import type { JSX } from "preact";
import { useEffect, useErrorBoundary, useRef } from "preact/hooks";
import { type Polled, usePolled } from "./api.js";
import { count, timeOfDay, visible } from "./format.js";
import icon from "./icon.svg";
import { Empty } from "./parts/basics.js";
import { Icon } from "./parts/icon.js";
import { link, type Route, useRoute } from "./route.js";
import type { Overview } from "./shapes.js";
import { ThemeContext, useTheme } from "./theme.js";
import { ConnectionsView, SessionsView } from "./views/clients.js";
import { ConsumerView } from "./views/consumer.js";
import { ConsumersView } from "./views/consumers.js";
import { DeadLettersView } from "./views/dead-letters.js";
import { LeafLinksView } from "./views/leaf-links.js";
import { noteOverview, OverviewView } from "./views/overview.js";
import { StreamView } from "./views/stream.js";
import { StreamsView } from "./views/streams.js";

const TABS = [
  { title: "Overview", views: [""] },
  { title: "Streams", views: ["streams", "stream"] },
  { title: "Consumers", views: ["consumers", "consumer"] },
  { title: "Dead letters", views: ["dead-letters"] },
  { title: "Connections", views: ["connections"] },
  { title: "Leaf links", views: ["leaf-links"] },
  { title: "MQTT sessions", views: ["sessions"] },
] as const;

export function App(): JSX.Element {
  const route = useRoute();
  const [theme, toggleTheme] = useTheme();
  const overview = usePolled<Overview>("overview", noteOverview);
  const main = useRef<HTMLElement>(null);
  const { data, failure } = overview;
  const current = TABS.find(({ views }) => views.some((view) => view === route.view));
  const concerns = data === undefined ? 0 : data.attention.length + data.attentionOmitted;

  useEffect(() => {
    document.title = `${concerns > 0 ? `(${concerns}) ` : ""}${current?.title ?? "Not found"} · Holdfast`;
  }, [concerns, current]);
  useEffect(() => {
    if (route.visit === 0) return;
    main.current?.focus({ preventScroll: true });
    scrollTo(0, 0);
  }, [route.visit]);

  return (
    <ThemeContext.Provider value={theme}>
      <button class="skip" onClick={() => main.current?.focus()}>
        Skip to content
      </button>
      <header class="bar">
        <div class="bar-inner">
          <a class="brand" href={link("")}>
            <img src={icon} alt="" width={24} height={24} />
            Holdfast
          </a>
          <nav aria-label="Views">
            {TABS.map((tab) => (
              <a
                key={tab.title}
                href={link(tab.views[0])}
                aria-current={tab === current ? "page" : undefined}
              >
                {tab.title}
                {tab.views[0] === "" && concerns > 0 && (
                  <span class={`tally ${data?.status}`} aria-label={`${concerns} to attend to`}>
                    {count(concerns)}
                  </span>
                )}
              </a>
            ))}
          </nav>
          <span class={`pulse ${failure ? "critical" : data ? "good" : "quiet"}`}>
            {standingOf(overview)}
          </span>
          <button
            class="icon-button"
            onClick={toggleTheme}
            aria-label={`Use the ${theme === "dark" ? "light" : "dark"} theme`}
          >
            <Icon name={theme === "dark" ? "sun" : "moon"} />
          </button>
        </div>
      </header>
      <Outage {...overview} />
      <main ref={main} tabIndex={-1} class={failure && data ? "stale" : ""}>
        <Guarded key={route.visit}>
          <View route={route} overview={overview} />
        </Guarded>
      </main>
    </ThemeContext.Provider>
  );
}

function standingOf({ data, failure }: Polled<Overview>): string {
  if (failure !== undefined) return "Disconnected";
  if (data === undefined) return "Connecting";
  return data.cluster === undefined ? "Live" : `Live from ${visible(data.self)}`;
}

/** A view that fails leaves the others working. */
function Guarded({ children }: { children: JSX.Element }): JSX.Element {
  const [error] = useErrorBoundary((cause) => reportError(cause)) as [unknown, unknown];
  if (error === undefined) return children;
  return <Empty title="This view cannot be drawn">If the server has been upgraded, reload the page.</Empty>;
}

function Outage({ failure, receivedAtMs }: Polled<Overview>): JSX.Element | null {
  if (failure === undefined) return null;
  return (
    <p class="outage" role="alert">
      <strong>{failure.status === 503 ? "The server is starting or stopping." : failure.message}</strong>{" "}
      {receivedAtMs !== undefined && `What you see is from ${timeOfDay(receivedAtMs)}. `}This page keeps
      trying.
    </p>
  );
}

function View({ route, overview }: { route: Route; overview: Polled<Overview> }): JSX.Element {
  const given = (name: string): string => route.parameters.get(name) ?? "";
  const stream = { account: given("account"), stream: given("stream") };
  const isCluster = overview.data?.cluster !== undefined;
  switch (route.view) {
    case "":
      return <OverviewView polled={overview} />;
    case "streams":
      return <StreamsView isCluster={isCluster} />;
    case "stream":
      return <StreamView {...stream} isCluster={isCluster} />;
    case "consumers":
      return <ConsumersView />;
    case "consumer":
      return <ConsumerView {...stream} consumer={given("consumer")} />;
    case "dead-letters":
      return <DeadLettersView />;
    case "connections":
      return <ConnectionsView isCluster={isCluster} />;
    case "leaf-links":
      return <LeafLinksView isCluster={isCluster} />;
    case "sessions":
      return <SessionsView attention={overview.data?.attention ?? []} />;
    default:
      return (
        <Empty title="There is no such page">
          Go to the <a href={link("")}>overview</a>.
        </Empty>
      );
  }
}
