import { SubjectTransform } from "../../subject/transform.js";
import type { MappingDestination, MappingOptions } from "../account-options.js";
import { ConfigError, type Entry } from "../language/tree.js";
import { readBlock, readText } from "../values.js";
import { checkTransform, Fields, itemsOf, readPercent } from "./fields.js";

const DESTINATION_KEYS = { destination: ["dest", "destination"], weight: ["weight"], cluster: ["cluster"] };

export function readMappings(block: Entry): MappingOptions[] {
  return [...readBlock(block).values()].map((entry) => {
    const source = entry.key;
    const destinations = itemsOf(entry).map(readDestination);
    for (const { subject, cluster } of destinations) {
      checkTransform(entry, source, subject, () => new SubjectTransform(source, subject));
      const rivals = destinations.filter((other) => other.cluster === cluster);
      if (rivals.reduce((sum, { percent }) => sum + percent, 0) > 100) {
        throw ConfigError.at(entry.position, `the weights of ${source} add up to more than 100%`);
      }
    }
    return { source, destinations };
  });
}

function readDestination(entry: Entry): MappingDestination {
  if (entry.value.kind !== "block") return { subject: readText(entry), percent: 100, cluster: "" };
  const fields = new Fields(entry, DESTINATION_KEYS);
  return {
    subject: readText(fields.require("destination")),
    percent: readPercent(fields.require("weight")),
    cluster: fields.read("cluster", readText, ""),
  };
}
