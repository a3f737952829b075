import { optionalPort } from "../options.js";
import { setting, type Setting } from "../reading.js";
import { readBoolean, readListen, readPath, readPort } from "../values.js";

export const PROCESS_SETTINGS: readonly Setting[] = [
  setting(["http"], (entry) => {
    const { host, port } = readListen(entry);
    return { monitorHost: host, monitorPort: optionalPort(port) };
  }),
  setting(["http_port", "monitor_port"], (entry) => ({ monitorPort: optionalPort(readPort(entry)) })),

  setting(["debug"], (entry) => ({ debug: readBoolean(entry) })),
  setting(["trace"], (entry) => ({ trace: readBoolean(entry) })),
  setting(["trace_verbose"], (entry) => (readBoolean(entry) ? { trace: true } : {})),
  setting(["logtime"], (entry) => ({ logTime: readBoolean(entry) })),
  setting(["logtime_utc"], (entry) => ({ logTimeUtc: readBoolean(entry) })),
  setting(["log_file", "logfile"], (entry) => ({ logFile: readPath(entry) })),

  setting(["pid_file", "pidfile"], (entry) => ({ pidFile: readPath(entry) })),
  setting(["ports_file_dir"], (entry) => ({ portsFileDir: readPath(entry) })),
];
