// Does with a rendered StatefulSet what Kubernetes documents that it does. Every step is read from the manifests.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { onTestFinished } from "vitest";
import { until } from "../support/server.js";
import type { Rendered } from "./chart.js";
import { Container, loopbackNetwork } from "./container.js";

/** For a machine that is busy with other tests. */
const PATIENCE_MS = 90_000;

/** Those that the user makes: by name, and then by key. */
export type Secrets = Record<string, Record<string, string>>;
type Probe = "startupProbe" | "readinessProbe" | "livenessProbe";
interface Named {
  name: string;
}

export async function podsOf(chart: Rendered, secrets: Secrets = {}) {
  const { metadata, spec } = chart.find("StatefulSet");
  const [{ ports, volumeMounts }] = spec.template.spec.containers;
  const names = Array.from({ length: spec.replicas }, (_, ordinal) => `${metadata.name}-${ordinal}`);
  const hostOf = (name: string) => `${name}.${spec.serviceName}.${metadata.namespace}.svc.cluster.local`;
  const numbers = ports.map((port: { containerPort: number }) => port.containerPort);
  const network = await loopbackNetwork(names.map(hostOf), numbers);
  const folders = volumeMounts.map((mount: { mountPath: string }) => mount.mountPath);
  return names.map((name) => new Pod(name, new Container(hostOf(name), network, folders), chart, secrets));
}

export class Pod {
  private readonly spec;
  private readonly containerSpec;

  constructor(
    readonly name: string,
    readonly container: Container,
    private readonly chart: Rendered,
    private readonly secrets: Secrets,
  ) {
    this.spec = chart.find("StatefulSet").spec.template.spec;
    this.containerSpec = this.spec.containers[0];
  }

  address(portName: string) {
    return this.container.address(this.port(portName));
  }

  start() {
    for (const { name, mountPath } of this.containerSpec.volumeMounts) {
      const { configMap, secret } = this.spec.volumes.find((volume: Named) => volume.name === name) ?? {};
      const files: Record<string, string> = {
        ...(configMap && this.chart.find("ConfigMap", configMap.name).data),
        ...(secret && this.secret(secret.secretName)),
      };
      for (const [key, text] of Object.entries(files)) this.container.write(`${mountPath}/${key}`, text);
    }
    this.container.start(this.containerSpec.args, this.environment());
  }

  passes(probe: Probe) {
    const { port, path } = this.containerSpec[probe].httpGet;
    return this.container.answers(this.port(port), path);
  }

  /** Asks more often than the probes' periods, which gives the server less time than Kubernetes would. */
  async ready() {
    for (const probe of ["startupProbe", "readinessProbe", "livenessProbe"] as const) {
      await until(() => this.passes(probe), PATIENCE_MS).catch(async (cause: unknown) => {
        const health = await (await fetch(`http://${this.address("monitor")}/healthz`)).text();
        throw new Error(`${this.name} fails its ${probe}: ${health}\n${this.container.log}`, { cause });
      });
    }
  }

  /** The hook, then SIGTERM, and SIGKILL once the grace period is over. Gives whether it came to that. */
  async terminate() {
    const { child, exited } = this.container.process;
    const [program, ...args] = this.containerSpec.lifecycle.preStop.exec.command.map((word: string) =>
      this.container.localize(word),
    );
    const hook = spawn(program, args, { stdio: "ignore" });
    onTestFinished(() => void hook.kill("SIGKILL"));
    void once(hook, "exit").then(() => child.kill("SIGTERM"));
    const graceMs = this.spec.terminationGracePeriodSeconds * 1000;
    const killed = await Promise.race([exited.then(() => false), sleep(graceMs, true, { ref: false })]);
    hook.kill("SIGKILL");
    await this.container.process.stop("SIGKILL");
    return { killed };
  }

  private port(name: string): number {
    return this.containerSpec.ports.find((port: Named) => port.name === name).containerPort;
  }

  private secret(name: string): Record<string, string> {
    const encoded: [string, string][] = Object.entries(this.chart.find("Secret", name)?.data ?? {});
    const decoded = encoded.map(([key, value]) => [key, Buffer.from(value, "base64").toString()]);
    return this.secrets[name] ?? Object.fromEntries(decoded);
  }

  private environment() {
    const environment: Record<string, string> = {};
    const expand = (whole: string, earlier: string) => environment[earlier] ?? whole;
    for (const { name, value, valueFrom } of this.containerSpec.env) {
      const { fieldRef, secretKeyRef } = valueFrom ?? {};
      let text: string | undefined = value?.replace(/\$\((\w+)\)/g, expand);
      if (fieldRef?.fieldPath === "metadata.name") text = this.name;
      if (secretKeyRef) text = this.secret(secretKeyRef.name)[secretKeyRef.key];
      if (text === undefined) throw new Error(`${name} has no value`);
      environment[name] = text;
    }
    return environment;
  }
}
