import { posix } from "node:path";
import type { ConfigEntry } from "../language/tree.js";
import { MEMORY_LIMIT_BYTES_MIN, optionalPort, type Overrides } from "../options.js";
import {
  mismatch,
  readBoolean,
  readBytes,
  readInteger,
  readListen,
  readPath,
  readPort,
  readText,
  setting,
  type Setting,
} from "../values.js";

export const PROCESS_SETTINGS: readonly Setting[] = [
  monitorSetting(["http"], false, readMonitorListen),
  monitorSetting(["https"], true, readMonitorListen),
  monitorSetting(["http_port", "monitor_port"], false, readMonitorPort),
  monitorSetting(["https_port"], true, readMonitorPort),
  setting(["http_base_path"], (entry) => ({
    monitorBasePath: posix.join("/", readText(entry)).replace(/\/$/, ""),
  })),

  setting(["memory_limit"], (entry) => ({ memoryLimitBytes: readMemoryLimit(entry) })),

  setting(["debug"], (entry) => ({ debug: readBoolean(entry) })),
  setting(["trace"], (entry) => ({ trace: readBoolean(entry) })),
  setting(["trace_verbose"], (entry) => (readBoolean(entry) ? { trace: true } : {})),
  setting(["trace_headers"], (entry) => (readBoolean(entry) ? { trace: true, traceHeadersOnly: true } : {})),
  setting(["max_traced_msg_len"], (entry) => ({ tracedBytesMax: readInteger(entry, 0) || undefined })),
  setting(["logtime"], (entry) => ({ logTime: readBoolean(entry) })),
  setting(["logtime_utc"], (entry) => ({ logTimeUtc: readBoolean(entry) })),
  setting(["log_file", "logfile"], (entry) => ({ logFile: readPath(entry) })),
  setting(["logfile_size_limit", "log_size_limit"], (entry) => ({
    logFileBytesMax: Math.max(readBytes(entry), 0) || undefined,
  })),
  setting(["logfile_max_num", "log_max_num"], (entry) => ({
    logFilesMax: readInteger(entry, 0) || undefined,
  })),
  setting(["log_format"], (entry) => ({ logJson: readIsJson(entry) })),

  setting(["pid_file", "pidfile"], (entry) => ({ pidFile: readPath(entry) })),
  setting(["ports_file_dir"], (entry) => ({ portsFileDir: readPath(entry) })),
];

function monitorSetting(
  keys: string[],
  monitorTls: boolean,
  read: (entry: ConfigEntry) => Overrides,
): Setting {
  return {
    keys,
    read(entry, reading) {
      const options = read(entry);
      const hasOtherKind = reading.options.monitorTls === !monitorTls;
      const isOn = options.monitorPort !== undefined;
      if (!hasOtherKind) reading.set(entry, { ...options, monitorTls: isOn ? monitorTls : undefined });
      else if (isOn) reading.refuse(entry, "monitoring is served over http or https, not both");
    },
  };
}

function readMonitorListen(entry: ConfigEntry): Overrides {
  const { host, port } = readListen(entry);
  return { monitorHost: host, monitorPort: optionalPort(port) };
}

function readMonitorPort(entry: ConfigEntry): Overrides {
  return { monitorPort: optionalPort(readPort(entry)) };
}

function readMemoryLimit(entry: ConfigEntry): number {
  const bytes = readBytes(entry);
  if (bytes < MEMORY_LIMIT_BYTES_MIN) throw mismatch(entry, `at least ${MEMORY_LIMIT_BYTES_MIN / 2 ** 20}MB`);
  return bytes;
}

function readIsJson(entry: ConfigEntry): boolean {
  const format = readText(entry).toLowerCase();
  if (format === "text" || format === "json") return format === "json";
  throw mismatch(entry, "text or json");
}
